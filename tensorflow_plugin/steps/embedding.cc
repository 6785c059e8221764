#include "tensorflow_plugin/compute/embedding.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/steps/epilogue.h"

namespace zentf::steps {
namespace {

using compute::Bags;
using Kind = schema::Lookup::Kind;

static_assert(static_cast<int>(Bags::Pooling::kSqrtN) ==
              static_cast<int>(schema::Lookup::Pooling::kSqrtN));

compute::Indices IndicesOf(const Tensor& tensor) {
  return {tensor.data, tensor.dtype == DType::kInt64};
}

// Gives how many there are. Faults are found in TensorFlow's order, and told in its words.
int64_t CheckSegments(const Tensor& segments, int64_t width) {
  const compute::Indices ids = IndicesOf(segments);
  const int64_t size = segments.size();
  if (size == 0) return 0;
  const int64_t last = ids[size - 1];
  Require(last >= 0 && last < INT64_MAX, "segment ids must be >= 0");
  int64_t elements = 0;
  Require(!__builtin_mul_overflow(last + 1, width, &elements),
          "Encountered overflow when multiplying ", last + 1, " segments with ", width, " columns");
  for (int64_t i = 1; i < size; ++i) {
    if (ids[i] == ids[i - 1]) continue;
    Require(ids[i] > ids[i - 1], "segment ids are not increasing");
    Require(ids[i - 1] >= 0 && ids[i - 1] <= last, "Segment id ", ids[i - 1], " out of range [0, ",
            last + 1, "), possibly because 'segment_ids' input is not sorted.");
  }
  return last + 1;
}

// Where each segment's ids start, and where the last one's end.
std::vector<int64_t> SegmentStarts(const Tensor& segments, int64_t count) {
  if (count > int64_t{1} << 56) throw std::bad_alloc();
  std::vector<int64_t> starts;
  starts.reserve(count + 1);
  const compute::Indices ids = IndicesOf(segments);
  for (int64_t i = 0; i < segments.size(); ++i) starts.resize(ids[i] + 1, i);
  starts.push_back(segments.size());
  return starts;
}

compute::CodedTable CodedTableOf(const schema::Lookup& lookup, const Tensor& codes, Inputs rest) {
  using enum schema::Lookup::Coding;
  const Tensor &scales = rest[0], &zeros = rest[1], &groups = rest[2];
  const int bits = lookup.coding == kBytes ? 8 : 4;
  Require(IsByte(codes.dtype) && scales.dtype == DType::kFloat && IsIntegral(groups.dtype) &&
              (zeros.dtype == DType::kFloat || IsByte(zeros.dtype)) && scales.rank() == 2 &&
              scales.shape[0] == codes.shape[0] &&
              (zeros.rank() == 0 || zeros.shape == scales.shape) &&
              CeilDiv(groups.size() * bits, 8) == codes.shape[1],
          "The codes ", codes.shape, " do not fit the scales ", scales.shape, ", the zeros ",
          zeros.shape, " and the groups ", groups.shape);
  compute::CodedTable table = {
      .codes = codes.as<uint8_t>(),
      .row_bytes = codes.shape[1],
      .nibbles = bits == 4,
      .is_signed = bits == 4 ? lookup.coding == kSignedNibbles : codes.dtype == DType::kInt8,
      .scales = scales.as<float>(),
      .groups = scales.shape[1],
      .divides = lookup.divides,
      .zeros = zeros.data,
      .zeros_dtype = zeros.dtype,
      .one_zero = zeros.rank() == 0,
      .runs = {}};
  for (int64_t column = 0; column < groups.size(); ++column) {
    const int64_t group = IndicesOf(groups)[column];
    Require(group >= 0 && group < table.groups, "indices[", column, "] = ", group,
            " is not in [0, ", table.groups, ")");
    if (table.runs.empty() || table.runs.back().group != group)
      table.runs.push_back({{column, column}, group});
    ++table.runs.back().columns.end;
  }
  return table;
}

// One part's bags, and the shape of its output without the last axis.
struct Part {
  Part(const schema::Lookup& lookup, Inputs& inputs) {
    const Tensor& table = Take(inputs, 1)[0];
    Require(lookup.kind == Kind::kGiven ? table.rank() >= 1 : table.rank() == 2,
            "Cannot take rows from a tensor of shape ", table.shape);
    shape.append(table.shape.begin(), table.shape.end() - 1);
    bags.table = table.as<float>();
    bags.table_rows = Product(shape);
    bags.width = table.shape.back();
    if (lookup.kind == Kind::kGiven) return;

    if (lookup.table_inputs() > 1) {
      bags.width = inputs[2].size();
      bags.coded = &coded.emplace(CodedTableOf(lookup, table, Take(inputs, 3)));
    }
    const Tensor& ids = Take(inputs, 1)[0];
    bags.ids = IndicesOf(ids);
    bags.wrap = lookup.wrap;
    bags.pooling = static_cast<Bags::Pooling>(lookup.pooling);
    shape = ids.shape;
    if (lookup.kind == Kind::kRows) return;

    if (lookup.kind == Kind::kBags) {
      Require(!shape.empty(), "Cannot pool over a single id");
      bags.bag_size = shape.back();
      shape.pop_back();
      return;
    }

    const Tensor& segments = Take(inputs, 1)[0];
    Require(ids.rank() == 1 && segments.shape == ids.shape, "The ids ", ids.shape,
            " and the segment ids ", segments.shape, " must be vectors of the same size");
    shape = {CheckSegments(segments, bags.width)};
    starts = bags.width > 0 ? SegmentStarts(segments, shape[0]) : std::vector<int64_t>(1);
    bags.starts = starts.data();
    bags.bag_size = ids.size() / std::ssize(starts);
    if (lookup.kind != Kind::kWeightedSegments) return;

    const Tensor& weights = Take(inputs, 1)[0];
    Require(weights.size() == ids.size(), "The weights ", weights.shape, " do not fit the ids ",
            ids.shape);
    bags.weights = weights.as<float>();
  }

  Bags bags;
  Dims shape;
  std::vector<int64_t> starts;
  std::optional<compute::CodedTable> coded;
};

}  // namespace

Operator Make(const schema::Embedding& embedding) {
  return [embedding](const Context& context, Inputs inputs, Outputs outputs) {
    std::vector<Part> parts;
    parts.reserve(embedding.parts.size());
    SmallVector<Bags> bags;
    int64_t width = 0;
    for (const schema::Lookup& lookup : embedding.parts) {
      const Part& part = parts.emplace_back(lookup, inputs);
      Require(part.shape == parts[0].shape &&
                  (!embedding.stack || part.bags.width == parts[0].bags.width),
              "Cannot join rows of ", parts[0].bags.width, " in the shape ", parts[0].shape,
              " with rows of ", part.bags.width, " in the shape ", part.shape);
      if (part.bags.width > 0) bags.push_back(part.bags);
      width += part.bags.width;
    }
    Dims shape = parts[0].shape;
    if (embedding.stack) shape.push_back(std::ssize(parts));
    shape.push_back(embedding.stack ? parts[0].bags.width : width);
    outputs[0] = Tensor::Allocate(context, DType::kFloat, shape);
    if (width > 0) compute::LookUp(context, bags, Product(parts[0].shape), outputs[0].as<float>());
  };
}

}  // namespace zentf::steps
