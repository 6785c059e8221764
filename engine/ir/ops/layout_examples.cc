// Which of the operations that move elements keep the examples of a batch apart.
#include <algorithm>

#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// One tensor may be repeated for every example.
bool RepeatsWithinExamples(const Batched& batched) {
  const int back = batched.value->rank() - batched.axis;
  const Value source = batched.input(0);
  if (!source->shape || !batched.IsShape(1)) return false;
  if (batched.Has(0, Role::kShared)) return back > source->rank() || source->dim(-back) == 1;
  return batched.Has(0, Role::kExamples) && batched.LinesUp(0) &&
         source->dim(batched.roles[0].axis) == batched.value->dim(batched.axis);
}

bool ReshapesWithinExamples(const Batched& batched) {
  const auto before = [&](Value tensor, int end) {
    return batched.symbols.Product(std::span(*tensor->shape).first(end));
  };
  return batched.Has(0, Role::kExamples) && batched.IsShape(1) &&
         Same(before(batched.input(0), batched.roles[0].axis), before(batched.value, batched.axis));
}

bool ReversesOtherAxes(const Batched& batched) {
  const auto axes = IntegersOf(batched.input(1));
  const auto is_ours = [&](int64_t axis) {
    return axis == batched.axis || axis == batched.axis - batched.value->rank();
  };
  return axes && std::none_of(axes->begin(), axes->end(), is_ours) && batched.OnlyFirstIsSliced();
}

bool JoinsAlike(const Batched& batched, int64_t parts) {
  const auto first = batched.roles.begin();
  return batched.Sliced() == parts && std::count(first, first + parts, *first) == parts;
}

}  // namespace

bool KeepsExamplesApart(const schema::Layout& layout, const Batched& batched) {
  using enum LayoutKind;
  switch (layout.kind) {
    case kFill:
      return batched.IsShape(0) && batched.Has(1, Role::kShared);
    case kTile:
    case kBroadcastTo:
      return RepeatsWithinExamples(batched);
    case kReshape:
      return ReshapesWithinExamples(batched);
    case kReverse:
      return ReversesOtherAxes(batched);
    case kConcat:
      return JoinsAlike(batched, std::ssize(batched.roles) - 1);
    case kGather:
    case kSplit:
      return batched.Sliced() == 1;
    case kBand:
      return batched.axis < batched.value->rank() - 2 && batched.OnlyFirstIsSliced();
    case kEnsureShape:  // A shard would fail a check of the batch size.
      return false;
    case kIdentity:
    case kExpandDims:
    case kTranspose:
    case kSlice:
    case kPad:
    case kSplitV:
      break;
  }
  return batched.OnlyFirstIsSliced();
}

bool KeepsExamplesApart(const schema::Pack& /*pack*/, const Batched& batched) {
  return JoinsAlike(batched, std::ssize(batched.roles));
}

bool KeepsExamplesApart(const schema::Unpack& /*unpack*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

bool KeepsExamplesApart(const schema::Squeeze& /*squeeze*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

bool KeepsExamplesApart(const schema::StridedSlice& /*slice*/, const Batched& batched) {
  const auto strides = IntegersOf(batched.input(3));
  const auto forwards = [](int64_t stride) { return stride > 0; };
  // tf.signal.frame names the batch size as the end of a slice.
  const bool takes_all = batched.Has(0, Role::kExamples) && batched.Has(1, Role::kShared) &&
                         batched.IsShape(2) && SameShape(batched.input(0), batched.value);
  return strides && std::all_of(strides->begin(), strides->end(), forwards) &&
         (takes_all || batched.OnlyFirstIsSliced());
}

bool KeepsExamplesApart(const schema::Shape& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Constant& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
