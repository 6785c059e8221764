// TensorLists, which carry a recurrent loop's inputs and outputs.
#include "engine/steps/list.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/steps/copy.h"
#include "engine/steps/layout.h"

namespace zentf::steps {
namespace {

// What is known of the elements' shape.
class PartialShape {
 public:
  // A scalar -1 leaves the rank unknown, and a -1 in a vector that dimension.
  explicit PartialShape(const Tensor& tensor) {
    if (tensor.rank() == 0 && IntegerOf(tensor, "The element shape") == -1) return;
    dims_ = VectorOf(tensor, "The element shape");
    for (const int64_t dim : *dims_) Require(dim >= -1, "Invalid element shape ", *dims_);
  }

  bool known() const { return dims_ && std::count(dims_->begin(), dims_->end(), -1) == 0; }

  void Check(const Dims& shape) const {
    if (!dims_) return;
    const auto agree = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
    Require(std::equal(shape.begin(), shape.end(), dims_->begin(), dims_->end(), agree),
            "Incompatible shapes of a list's elements: ", *dims_, " vs. ", shape);
  }

  void Merge(const Dims& shape) {
    Check(shape);
    if (!dims_) dims_ = shape;
    for (size_t i = 0; i < shape.size(); ++i) (*dims_)[i] = std::max((*dims_)[i], shape[i]);
  }

  void Merge(const PartialShape& other) {
    if (other.dims_) Merge(*other.dims_);
  }

  Dims Resolve() const {
    Require(dims_.has_value() && known(), "The shape of a list's unset elements is not known");
    return dims_.value_or(Dims());
  }

 private:
  std::optional<Dims> dims_;
};

// The type of an element that has not been set. It reads as zeros.
constexpr DType kUnset = DType::kList;

int64_t IndexIn(const Tensor& index, int64_t count) {
  const int64_t i = IntegerOf(index, "The index");
  Require(i >= 0 && i < count, "Trying to access element ", i, " in a list with ", count,
          " elements");
  return i;
}

struct LazyItems {
  int64_t count;
  ItemSource source;
};

// A tensor that holds LazyItems has rank 1, and one that holds a List has rank 0.
bool IsLazy(const Tensor& list) { return list.dtype == DType::kList && list.rank() == 1; }

struct List {
  DType dtype;
  PartialShape element_shape;
  std::vector<Tensor> items;

  Tensor& At(const Tensor& index) { return items[IndexIn(index, std::ssize(items))]; }

  void MergeShapesOfItems(PartialShape& shape) const {
    for (const Tensor& item : items) {
      if (item.dtype != kUnset) shape.Merge(item.shape);
    }
  }
};

Tensor Wrap(List list) {
  auto owner = std::make_shared<List>(std::move(list));
  return {DType::kList, {}, owner.get(), owner, true};
}

List& Unwrap(const Tensor& tensor, DType element_dtype) {
  Require(tensor.dtype == DType::kList && tensor.rank() == 0 &&
              tensor.as<List>()->dtype == element_dtype,
          "Expected a list with elements of another type");
  return *tensor.as<List>();
}

// Inputs: the tensor, the element shape.
Tensor FromTensor(const Context& /*context*/, const schema::List& /*attributes*/, Inputs inputs) {
  const Tensor& whole = inputs[0];
  Require(whole.rank() >= 1, "A list cannot be made from a scalar");
  const Dims shape(whole.shape.begin() + 1, whole.shape.end());
  List list = {whole.dtype, PartialShape(inputs[1]), {}};
  list.element_shape.Check(shape);
  list.items.reserve(whole.shape[0]);
  for (int64_t i = 0; i < whole.shape[0]; ++i) {
    list.items.push_back(whole.View(shape, i * Product(shape)));
  }
  return Wrap(std::move(list));
}

// Inputs: the element shape, the number of elements.
Tensor Reserve(const Context& /*context*/, const schema::List& attributes, Inputs inputs) {
  const int64_t count = IntegerOf(inputs[1], "The number of elements");
  Require(inputs[1].rank() == 0 && count >= 0, "The number of elements must be a scalar and not ",
          "negative, but it is ", count, " with shape ", inputs[1].shape);
  const Tensor unset = {kUnset, {}, nullptr};
  return Wrap({attributes.element_dtype, PartialShape(inputs[0]), std::vector(count, unset)});
}

// Inputs: the list, the index, the element shape.
Tensor GetItem(const Context& context, const schema::List& attributes, Inputs inputs) {
  if (IsLazy(inputs[0])) {
    const LazyItems& lazy = *inputs[0].as<LazyItems>();
    const int64_t index = IndexIn(inputs[1], lazy.count);
    const auto [held, items] = lazy.source(context, index, 1);
    const Dims shape(items.shape.begin() + 1, items.shape.end());
    return items.View(shape, (index - held.begin) * Product(shape));
  }
  List& list = Unwrap(inputs[0], attributes.element_dtype);
  const Tensor& item = list.At(inputs[1]);
  if (item.dtype != kUnset) return item;
  PartialShape shape(inputs[2]);
  shape.Merge(list.element_shape);
  if (!shape.known()) list.MergeShapesOfItems(shape);
  return Zeros(context, list.dtype, shape.Resolve());
}

// The list cannot change, and an item of it has been read into `item`.
Action PrepareGetItem(const Tensor& list, const Tensor& index, const Tensor& item) {
  const size_t bytes = item.bytes();
  if (bytes == 0) return nullptr;
  if (IsLazy(list)) {
    return [&lazy = *list.as<LazyItems>(), &index, &item, bytes, block = ItemBlock(),
            reads = int64_t{0}](const Context& context) mutable {
      const int64_t i = IndexIn(index, lazy.count);
      ++reads;
      if (i < block.held.begin || i >= block.held.end) {
        block = {};  // Its memory can hold the next.
        block = lazy.source(context, i, std::exchange(reads, 0));
      }
      std::memcpy(item.data, block.items.as<char>() + (i - block.held.begin) * bytes, bytes);
    };
  }
  List& items = *list.as<List>();
  if (!std::ranges::all_of(items.items, [&](const Tensor& each) { return each.IsLike(item); }))
    return nullptr;
  return [&items, &index, &item, bytes](const Context& /*context*/) {
    std::memcpy(item.data, items.At(index).data, bytes);
  };
}

// Inputs: the list, the index, the item.
Tensor SetItem(const Context& /*context*/, const schema::List& /*attributes*/, Inputs inputs) {
  Tensor& item = inputs[2];
  const List& before = Unwrap(inputs[0], item.dtype);
  before.element_shape.Check(item.shape);
  Tensor after = inputs[0].MakeWritable() ? std::move(inputs[0]) : Wrap(before);
  after.as<List>()->At(inputs[1]) = std::move(item);
  return after;
}

// Inputs: the list, the element shape.
Tensor Stack(const Context& context, const schema::List& attributes, Inputs inputs) {
  const List& list = Unwrap(inputs[0], attributes.element_dtype);
  const int64_t count = std::ssize(list.items);
  Require(attributes.num_elements == -1 || attributes.num_elements == count, "Expected a list of ",
          attributes.num_elements, " elements, but it has ", count);
  PartialShape element_shape(inputs[1]);
  element_shape.Merge(list.element_shape);
  list.MergeShapesOfItems(element_shape);
  Dims shape = element_shape.Resolve();

  std::span<const Tensor> items = list.items;
  std::vector<Tensor> filled;
  const auto is_unset = [](const Tensor& item) { return item.dtype == kUnset; };
  if (std::any_of(items.begin(), items.end(), is_unset)) {
    filled = list.items;
    std::replace_if(filled.begin(), filled.end(), is_unset, Zeros(context, list.dtype, shape));
    items = filled;
  }
  shape.insert(0, count);
  Tensor whole = Tensor::Allocate(context, list.dtype, shape);
  Join(context, items, 1, whole);
  return whole;
}

auto FunctionFor(schema::List::Kind kind) {
  using enum schema::List::Kind;
  switch (kind) {
    case kFromTensor:
      return &FromTensor;
    case kReserve:
      return &Reserve;
    case kGetItem:
      return &GetItem;
    case kSetItem:
      return &SetItem;
    case kStack:
      return &Stack;
  }
  Reject("The program has an unknown list operation");
}

}  // namespace

Tensor LazyList(int64_t count, ItemSource source) {
  auto owner = std::make_shared<LazyItems>(LazyItems{count, std::move(source)});
  return {DType::kList, {count}, owner.get(), owner};
}

Action PrepareSetItem(Tensor& list, const Tensor& index, const Tensor& item) {
  const List& before = Unwrap(list, item.dtype);
  before.element_shape.Check(item.shape);
  if (!list.MakeWritable()) list = Wrap(before);
  return [&items = *list.as<List>(), &index, &item, bytes = item.bytes()](const Context& context) {
    Tensor& stored = items.At(index);
    if (!stored.IsLike(item) || !stored.MakeWritable())
      stored = Tensor::Allocate(context, item.dtype, item.shape);
    if (bytes > 0) std::memcpy(stored.data, item.data, bytes);
  };
}

Preparer MakePreparer(const schema::List& list) {
  if (list.kind != schema::List::Kind::kGetItem) return nullptr;
  return [](const Context& /*context*/, const Places& places) {
    return PrepareGetItem(places.inputs[0], places.inputs[1], places.outputs[0]);
  };
}

Operator Make(const schema::List& list) {
  return
      [list, run = FunctionFor(list.kind)](const Context& context, Inputs inputs, Outputs outputs) {
        outputs[0] = run(context, list, inputs);
      };
}

}  // namespace zentf::steps
