#include "onnxruntime_plugin/provider/initialisers.h"

#include <algorithm>

#include "engine/base/hash.h"
#include "engine/base/text.h"
#include "engine/runtime/memory.h"
#include "onnxruntime_plugin/graph/read.h"

namespace zentf::onnx {
namespace {

std::shared_ptr<void> InMemory(std::string_view bytes) {
  std::shared_ptr<void> copy = AllocateWeights(bytes.size());
  std::ranges::copy(bytes, static_cast<char*>(copy.get()));
  return copy;
}

}  // namespace

Initialiser::Initialiser(const ort::TensorView& value, storage::DiskCache& disk)
    : dtype_(ort::DTypeOf(value.element_type).value()),
      shape_(value.shape),
      spilled_(disk.Spill(value.bytes())) {
  if (spilled_ == nullptr) in_memory_ = InMemory(value.bytes());
}

executor::Buffer Initialiser::Stored() const {
  return BufferAt(spilled_ != nullptr ? spilled_->bytes().data() : in_memory_.get());
}

executor::Buffer Initialiser::Resident() {
  std::call_once(loaded_, [&] {
    if (spilled_ == nullptr) return;
    in_memory_ = AllocateWeights(spilled_->bytes().size());
    spilled_->CopyTo(static_cast<char*>(in_memory_.get()));
  });
  return BufferAt(in_memory_.get());
}

// Nothing else in the process has our address as its key while a model holds what it has derived.
executor::Buffer Initialiser::BufferAt(const void* data) const {
  return {dtype_, shape_, const_cast<void*>(data), {}, {reinterpret_cast<uintptr_t>(this), 0}};
}

// Subgraphs may give one name to several tensors.
std::shared_ptr<Initialiser> Initialisers::Of(const Tensor& tensor) {
  const ort::TensorView value = InitialValueOf(tensor);
  std::weak_ptr<Initialiser>& known =
      known_[StrCat(tensor.name, " ", value.element_type, value.shape, Xxh64(value.bytes()))];
  std::shared_ptr<Initialiser> initialiser = known.lock();
  if (initialiser == nullptr) known = initialiser = std::make_shared<Initialiser>(value, *disk_);
  return initialiser;
}

}  // namespace zentf::onnx
