#include "tensorflow_plugin/exported/loaded_model.h"

#include <malloc.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

#include "engine/api/recording.h"
#include "engine/base/hash.h"
#include "engine/runtime/cpu_budget.h"
#include "engine/runtime/memory.h"

namespace zentf::exported {
namespace {

using executor::Buffer;
using steps::Tensor;

int ThreadsOfProcess() {
  static const int threads = BudgetFor(ProcessLimits(), {}).threads;
  return threads;
}

std::vector<Signature> Named(const std::vector<graphdef::Declaration>& declared,
                             const Json& names) {
  Require(names.items().size() == declared.size(), "its names do not fit its graph");
  std::vector<Signature> signatures;
  signatures.reserve(declared.size());
  for (size_t i = 0; i < declared.size(); ++i)
    signatures.push_back({declared[i], names.items()[i].string()});
  return signatures;
}

bool Fits(const Dims& shape, const graphdef::DeclaredShape& declared) {
  return !declared || std::ranges::equal(shape, *declared, [](int64_t size, int64_t wanted) {
    return size >= 0 && (wanted < 0 || size == wanted);
  });
}

Buffer CopyOf(Buffer buffer, std::string_view elements) {
  buffer.owner = AllocateWeights(elements.size());
  buffer.data = buffer.owner.get();
  std::ranges::copy(elements, static_cast<char*>(buffer.data));
  return buffer;
}

void Record(const std::vector<compiler::FusedStep>& steps) {
  Json::List taken;
  for (const compiler::FusedStep& step : steps) taken.push_back(ToJson(step));
  RecordGraph(Json::Object({{"taken", taken}, {"left", Json::List()}, {"others", Json::List()}}));
}

}  // namespace

LoadedFunction::LoadedFunction(const ModelFile& file, const Json& description,
                               std::shared_ptr<storage::DiskCache> cache) {
  CompiledGraph graph = CompileGraph(file.BytesOf(file.Find(description["graph"].string())));
  inputs_ = Named(graph.arguments, description["inputs"]);
  outputs_ = Named(graph.results, description["outputs"]);
  for (const Feed& feed : graph.feeds) {
    if (feed.kind == Feed::Kind::kArgument) arguments_.emplace_back(buffers_.size(), feed.argument);
    buffers_.push_back(BufferFor(file, feed));
  }
  Record(graph.compiled.steps);
  model_.emplace(std::move(graph.compiled.module), executor::HostMemory{.cache = std::move(cache)});
}

// A weight's id stands for its elements, in every process, as the cache requires.
Buffer LoadedFunction::BufferFor(const ModelFile& file, const Feed& feed) {
  if (feed.kind == Feed::Kind::kArgument) return {};
  if (feed.kind == Feed::Kind::kConstant) {
    const Dims shape(feed.declared.shape->begin(), feed.declared.shape->end());
    return CopyOf({feed.declared.dtype, shape, nullptr, {}, {Xxh64(feed.elements), 0}},
                  feed.elements);
  }
  const StoredTensor& stored = file.Find(feed.tensor);
  Require(stored.dtype == feed.declared.dtype && Fits(stored.shape, feed.declared.shape),
          "the tensor '", feed.tensor, "' does not fit its graph");
  const std::string_view elements = file.BytesOf(stored);
  if (feed.kind == Feed::Kind::kState) {
    return CopyOf(
        {.dtype = stored.dtype, .shape = stored.shape, .magnitude = &magnitudes_.emplace_back()},
        elements);
  }
  return {stored.dtype,
          stored.shape,
          const_cast<char*>(elements.data()),
          {},
          {Xxh64(feed.tensor, file.checksum()), 0}};
}

void LoadedFunction::Check(std::span<const Tensor> arguments) const {
  Require(arguments.size() == inputs_.size(), "The model takes ", inputs_.size(), " inputs, not ",
          arguments.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Signature& wanted = inputs_[i];
    const Tensor& given = arguments[i];
    if (given.dtype != wanted.dtype)
      Reject("Input '", wanted.name, "' is not of the model's type, ", NameOf(wanted.dtype));
    if (!Fits(given.shape, wanted.shape)) {
      Reject("Input '", wanted.name, "' has shape ", given.shape, ", but the model takes ",
             Dims(wanted.shape->begin(), wanted.shape->end()));
    }
    Require(given.data != nullptr || given.size() == 0, "Input '", wanted.name, "' has no data");
  }
}

std::vector<Tensor> LoadedFunction::Run(std::span<const Tensor> arguments) {
  Check(arguments);
  std::vector<Buffer> buffers = buffers_;
  for (const auto& [place, index] : arguments_)
    buffers[place] = {arguments[index].dtype, arguments[index].shape, arguments[index].data};
  const auto turn = has_state() ? std::unique_lock(state_mutex_) : std::unique_lock<std::mutex>();
  std::vector<Tensor> results = model_->Run({.threads = ThreadsOfProcess()}, buffers);
  results.resize(outputs_.size());
  return results;
}

template <typename Work>
void LoadedModel::BlamingFile(const Work& work) const {
  try {
    work();
  } catch (const InvalidArgument& fault) {
    throw BadFile(StrCat(path_, ": ", fault.what()));
  } catch (const std::system_error& fault) {
    throw BadFile(StrCat(path_, ": ", fault.code().message()));
  }
}

LoadedModel::LoadedModel(const std::string& path) : path_(path) {
  BlamingFile([&] {
    file_.emplace(Caller(ThreadsOfProcess()).context(), path, *cache_);
    functions_.resize(file_->functions().items().size());
  });
  function(0);
}

LoadedFunction& LoadedModel::function(size_t index) {
  BlamingFile([&] { Require(index < functions_.size(), "it has no function ", index); });
  Lazy& lazy = functions_[index];
  if (LoadedFunction* ready = lazy.ready) return *ready;
  const std::scoped_lock lock(lazy.mutex);
  if (!lazy.function) {
    BlamingFile([&] {
      file_->RequireUnchanged();
      lazy.function.emplace(*file_, file_->functions().items()[index], cache_);
    });
    malloc_trim(0);  // The compiler's graphs were several times as large as what is left of them.
  }
  lazy.ready = &*lazy.function;
  return *lazy.function;
}

std::vector<Tensor> LoadedModel::Run(size_t index, std::span<const Tensor> arguments) {
  BlamingFile([&] { file_->RequireUnchanged(); });
  std::vector<Tensor> results = function(index).Run(arguments);
  BlamingFile([&] { file_->RequireUnchanged(); });
  return results;
}

}  // namespace zentf::exported
