#include "tensorflow_plugin/tf/grappler.h"

#include <execinfo.h>
#include <link.h>

#include <cstring>
#include <span>

#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/status.h"

namespace zentf::tf {
namespace {

std::vector<std::string> NodeList(const TF_GrapplerItem* item,
                                  decltype(TF_GetFetchNodesListSize) measure,
                                  decltype(TF_GetFetchNodesList) read) {
  const Status status;
  int count = 0;
  size_t bytes = 0;
  measure(item, &count, &bytes, status.get());
  status.ThrowIfFailed();
  std::vector<char*> starts(count);
  std::vector<size_t> lengths(count);
  std::string storage(bytes, '\0');
  read(item, starts.data(), lengths.data(), count, storage.data(), bytes, status.get());
  status.ThrowIfFailed();
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i].assign(starts[i], lengths[i]);
  return names;
}

}  // namespace

bool IsConverting() {
  // Python's module lies a few dozen frames up.
  std::vector<void*> frames(128);
  frames.resize(backtrace(frames.data(), static_cast<int>(frames.size())));
  const auto has_a_frame = [](dl_phdr_info* library, size_t /*size*/, void* argument) {
    if (std::strstr(library->dlpi_name, "_pywrap_tf_optimizer") == nullptr) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      for (void* frame : *static_cast<std::vector<void*>*>(argument)) {
        const uintptr_t offset =
            reinterpret_cast<uintptr_t>(frame) - library->dlpi_addr - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && offset < segment.p_memsz) return 1;
      }
    }
    return 0;
  };
  return dl_iterate_phdr(has_a_frame, &frames) != 0;
}

std::vector<std::string> GrapplerItem::PreservedNodes() const {
  return NodeList(item_, TF_GetNodesToPreserveListSize, TF_GetNodesToPreserveList);
}

std::vector<std::string> GrapplerItem::FetchedNodes() const {
  return NodeList(item_, TF_GetFetchNodesListSize, TF_GetFetchNodesList);
}

std::vector<std::string> GrapplerItem::OutputProperties(const std::string& node) {
  const Status status;
  if (properties_ == nullptr) {
    properties_.reset(TF_NewGraphProperties(item_), TF_DeleteGraphProperties);
    // Trusting feeds or inferring aggressively can give wrong shapes; values would copy constants.
    TF_InferStatically(properties_.get(), /*assume_valid_feeds=*/0, /*aggressive=*/0,
                       /*input_values=*/0, /*output_values=*/0, status.get());
    inferred_ = status.ok();
  }
  if (!inferred_) return {};

  int count = 0;
  TF_GetOutputPropertiesListSize(properties_.get(), node.c_str(), &count, status.get());
  status.ThrowIfFailed();
  std::vector<std::shared_ptr<TF_Buffer>> owners(count);
  std::vector<TF_Buffer*> buffers(count);
  for (int i = 0; i < count; ++i) owners[i].reset(buffers[i] = TF_NewBuffer(), TF_DeleteBuffer);
  TF_GetOutputPropertiesList(properties_.get(), node.c_str(), buffers.data(), count, status.get());
  status.ThrowIfFailed();
  std::vector<std::string> properties(count);
  for (int i = 0; i < count; ++i) {
    properties[i].assign(static_cast<const char*>(buffers[i]->data), buffers[i]->length);
  }
  return properties;
}

}  // namespace zentf::tf
