#include "onnxruntime_plugin/provider/signature.h"

#include <algorithm>
#include <map>

#include "engine/base/text.h"

namespace zentf::onnx {
namespace {

// The name that the file gives to an open size. Tools invent those that start with "unk__".
std::string_view NameGivenTo(const Tensor& tensor, size_t axis) {
  const bool is_named =
      axis < tensor.size_names.size() && !tensor.size_names[axis].starts_with("unk__");
  return is_named ? std::string_view(tensor.size_names[axis]) : "";
}

// A size that shape inference has merely lost is mostly a number of channels, which the rules need
// to know. So it stays fixed until a call changes it.
bool StartsOpen(const Tensor& tensor, const Dims& shape, size_t axis) {
  const bool has_rank = tensor.shape && tensor.shape->size() == shape.size();
  if (shape[axis] == 0 || (has_rank && (*tensor.shape)[axis] == shape[axis])) return false;
  if (tensor.source == Tensor::Source::kOverridable) return false;
  const bool holds_ids = tensor.dtype && !IsFloating(*tensor.dtype) && shape.size() > 1;
  return (axis == 0 && shape.size() > 1) || holds_ids || !NameGivenTo(tensor, axis).empty();
}

}  // namespace

Signature Signature::Exactly(std::span<const Dims> shapes) {
  Signature signature;
  for (const Dims& shape : shapes) signature.sizes_.emplace_back(shape.begin(), shape.end());
  return signature;
}

// A batch and a length that happen to be equal stay apart, or the batch could not be split.
Signature Signature::First(std::span<const Tensor* const> declared, std::span<const Dims> shapes) {
  Signature signature = Exactly(shapes);
  std::vector<Axis> distinct;
  for (size_t input = 0; input < shapes.size(); ++input) {
    for (Axis own = {input, 0}; own.axis < shapes[input].size(); ++own.axis) {
      if (!StartsOpen(*declared[input], shapes[input], own.axis)) continue;
      const std::string_view name = NameGivenTo(*declared[input], own.axis);
      auto same = std::ranges::find_if(distinct, [&](const Axis& other) {
        return other.In(shapes) == own.In(shapes) &&
               (other.axis == own.axis ||
                (!name.empty() && name == NameGivenTo(*declared[other.input], other.axis)));
      });
      if (same == distinct.end()) same = distinct.insert(same, own);
      signature.sizes_[input][own.axis] = *same;
    }
  }
  return signature;
}

bool Signature::HasRanksAndEmptyAxesOf(std::span<const Dims> shapes) const {
  return std::ranges::equal(sizes_, shapes, [](const std::vector<Size>& sizes, const Dims& shape) {
    return std::ranges::equal(sizes, shape, [](const Size& size, int64_t given) {
      return (size == Size(0)) == (given == 0);
    });
  });
}

bool Signature::Admits(std::span<const Dims> shapes) const {
  const auto fits = [&](const Size& size, int64_t given) {
    const Axis* open = std::get_if<Axis>(&size);
    return given == (open != nullptr ? open->In(shapes) : std::get<int64_t>(size));
  };
  return HasRanksAndEmptyAxesOf(shapes) &&
         std::ranges::equal(sizes_, shapes, [&](const std::vector<Size>& sizes, const Dims& shape) {
           return std::ranges::equal(sizes, shape, fits);
         });
}

// Two axes stay equal if they were, and are in this call too.
Signature Signature::Widened(std::span<const Dims> shapes) const {
  Signature wider = *this;
  std::map<std::pair<Size, int64_t>, Axis> firsts;
  for (size_t input = 0; input < shapes.size(); ++input) {
    for (Axis own = {input, 0}; own.axis < shapes[input].size(); ++own.axis) {
      Size& size = wider.sizes_[input][own.axis];
      if (size != Size(own.In(shapes)))
        size = firsts.emplace(std::pair(size, own.In(shapes)), own).first->second;
    }
  }
  return wider;
}

std::vector<compiler::Graph::Size> Signature::SizesOf(size_t input) const {
  std::vector<compiler::Graph::Size> sizes;
  for (const Size& size : sizes_[input]) {
    if (const Axis* open = std::get_if<Axis>(&size)) {
      sizes.emplace_back(StrCat("input ", open->input, ":", open->axis));
    } else {
      sizes.emplace_back(std::get<int64_t>(size));
    }
  }
  return sizes;
}

}  // namespace zentf::onnx
