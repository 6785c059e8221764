#include "engine/compute/lookups/embedding.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "engine/base/error.h"
#include "engine/steps/bags.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {
namespace {

using compute::Bags;
using Kind = schema::Lookup::Kind;
using Empty = schema::Sparse::Empty;

static_assert(static_cast<int>(Bags::Pooling::kSqrtN) ==
              static_cast<int>(schema::Lookup::Pooling::kSqrtN));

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
  std::vector<int64_t> starts;
  starts.reserve(Allocatable(count) + 1);
  const compute::Indices ids = IndicesOf(segments);
  for (int64_t i = 0; i < segments.size(); ++i) starts.resize(ids[i] + 1, i);
  starts.push_back(segments.size());
  return starts;
}

compute::CodedTable CodedTableOf(const schema::Lookup& lookup, const Tensor& codes, Inputs rest) {
  using enum schema::Lookup::Coding;
  const Tensor &scales = rest[0], &zeros = rest[1], &groups = rest[2];
  const int64_t bits = 8 / lookup.codes_in_byte();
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

compute::CodedTable RowwiseTableOf(const schema::Lookup& lookup, const Tensor& rows) {
  const int64_t width = rows.shape[1] * lookup.codes_in_byte() - schema::Lookup::kRowwiseTail;
  Require(rows.dtype == DType::kUInt8 && width >= 0, "The table of shape ", rows.shape,
          " does not have rows of bytes that end in a scale and an offset");
  return {.codes = rows.as<uint8_t>(),
          .row_bytes = rows.shape[1],
          .nibbles = lookup.codes_in_byte() == 2,
          .runs = {{{0, width}, 0}}};
}

std::vector<int64_t> CheckedSplits(const Tensor& splits, const Tensor& ids) {
  const Dims all = IntegersOf(splits);
  Require(ids.rank() == 1 && splits.rank() == 1 && !all.empty() && all[0] == 0 &&
              all.back() == ids.size() && std::ranges::is_sorted(all),
          "The splits of the ids ", ids.shape, " must rise from 0 to their number");
  return {all.begin(), all.end()};
}

// One part's bags, and the shape of its output without the last axis.
struct Part {
  Part(const schema::Lookup& lookup, Inputs& inputs, bool is_alone) {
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
    } else if (lookup.is_rowwise()) {
      bags.coded = &coded.emplace(RowwiseTableOf(lookup, table));
      bags.width = coded->runs[0].columns.size();
    } else {
      Require(table.dtype == DType::kFloat, "Cannot pool rows of ", NameOf(table.dtype));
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

    bags.are_segments = true;
    const Tensor& segments = Take(inputs, 1)[0];
    const Inputs count = Take(inputs, lookup.kind == Kind::kSparse ? 1 : 0);
    for (const Tensor& weights : Take(inputs, lookup.weighted() ? 1 : 0)) {
      Require(weights.dtype == DType::kFloat && weights.size() == ids.size(), "The weights ",
              weights.shape, " do not fit the ids ", ids.shape);
      bags.weights = weights.as<float>();
    }
    if (lookup.kind == Kind::kSplits) {
      starts = CheckedSplits(segments, ids);
      shape = {std::ssize(starts) - 1};
      UseStarts(lookup, ids);
      return;
    }
    if (count.empty()) {
      Require(ids.rank() == 1 && segments.shape == ids.shape, "The ids ", ids.shape,
              " and the segment ids ", segments.shape, " must be vectors of the same size");
      shape = {CheckSegments(segments, bags.width)};
    } else {
      shape = {CheckPlaces(ids, segments, count[0])};
    }
    scatters = is_alone && !coded && lookup.sparse.empty != Empty::kDefault &&
               compute::ScatterPays(bags.width, ids.size(), shape[0]);
    if (scatters || !count.empty()) FindBags(lookup.sparse, ids, segments);
    if (scatters) return;
    if (count.empty()) {
      starts = bags.width > 0 ? SegmentStarts(segments, shape[0]) : std::vector<int64_t>(1);
    } else {
      Sort(lookup.sparse);
    }
    UseStarts(lookup, ids);
  }

  void UseStarts(const schema::Lookup& lookup, const Tensor& ids) {
    bags.starts = starts.data();
    bags.bag_size = ids.size() / std::ssize(starts);
    if (lookup.weighted() ? bags.pooling != Bags::Pooling::kSum
                          : lookup.sparse.empty == Empty::kNaN)
      FindDivisors(lookup.weighted());
  }

  // Gives the number of bags.
  static int64_t CheckPlaces(const Tensor& ids, const Tensor& places, const Tensor& count) {
    Require(ids.rank() == 1 && places.rank() >= 1 && places.rank() <= 2 &&
                places.shape[0] == ids.shape[0] && places.size() >= ids.size(),
            "The ids ", ids.shape, " do not fit their segments ", places.shape);
    Require(count.size() > 0 && IndicesOf(count)[0] >= 0,
            "The number of segments must not be negative");
    return IndicesOf(count)[0];
  }

  void FindBags(const schema::Sparse& sparse, const Tensor& ids, const Tensor& places) {
    const int64_t rows = shape[0];
    const int64_t stride = places.rank() == 2 ? places.shape[1] : 1;
    const compute::Indices bag_of = IndicesOf(places);
    const auto checked_bag = [=, this, &sparse](int64_t entry) {
      const int64_t bag = bag_of[entry * stride];
      if ((sparse.skips_negative_ids && bags.ids[entry] < 0) ||
          (sparse.needs_positive_weights && !(bags.weights[entry] > 0))) {
        return kNoBag;
      }
      if (sparse.skips_negative_bags && bag < 0) {
        // TensorFlow has looked up its row before the sum leaves it out.
        const int64_t id = bags.ids[entry] < 0 ? bags.ids[entry] + bags.wrap : bags.ids[entry];
        Require(id >= 0 && id < bags.table_rows, "indices[", entry, "] = ", id, " is not in [0, ",
                bags.table_rows, ")");
        return kNoBag;
      }
      Require(bag >= 0 && bag < rows, "segment_ids[", entry, "] = ", bag, " is out of range [0, ",
              rows, ")");
      return bag;
    };
    entry_bags.resize(ids.size());
    // Most entries need only one comparison.
    const bool filters = sparse.skips_negative_ids || sparse.needs_positive_weights;
    const auto unchecked = static_cast<uint64_t>(filters ? 0 : rows);
    int64_t entry = 0;
    for (int64_t& bag : entry_bags) {
      const int64_t given = bag_of[entry * stride];
      bag = static_cast<uint64_t>(given) < unchecked ? given : checked_bag(entry);
      ++entry;
    }
  }

  void Sort(const schema::Sparse& sparse) {
    Bagged bagged(std::ssize(entry_bags), shape[0], sparse.empty == Empty::kDefault,
                  [&](int64_t entry) { return entry_bags[entry]; });
    sorted_weights.reserve(sparse.weighted ? bagged.entries.size() : 0);
    for (int64_t& entry : bagged.entries) {
      if (sparse.weighted) sorted_weights.push_back(entry == kNoEntry ? 1 : bags.weights[entry]);
      entry = entry == kNoEntry ? sparse.default_id : bags.ids[entry];
    }
    starts = std::move(bagged.starts);
    sorted_ids = std::move(bagged.entries);
    bags.ids = {sorted_ids.data(), true};
    bags.weights = sorted_weights.data();
  }

  // Unweighted, an empty bag is divided by zero. Weighted, such a bag is void.
  void FindDivisors(bool weighted) {
    const bool roots = bags.pooling == Bags::Pooling::kSqrtN;
    for (size_t bag = 0; bag + 1 < starts.size(); ++bag) {
      float total = weighted ? 0 : static_cast<float>(starts[bag + 1] - starts[bag]);
      for (int64_t i = starts[bag]; weighted && i < starts[bag + 1]; ++i)
        total += roots ? bags.weights[i] * bags.weights[i] : bags.weights[i];
      if (weighted && total == 0) voids.push_back(static_cast<int64_t>(bag));
      divisors.push_back(roots ? std::sqrt(total) : total);
    }
    bags.divisors = divisors.data();
  }

  Bags bags;
  Dims shape;
  bool scatters = false;  // Then its entries stay in the order in which they came.
  std::vector<int64_t> entry_bags, starts, sorted_ids;
  std::vector<float> sorted_weights, divisors;
  std::vector<int64_t> voids;  // Bags that give zeros, whatever their rows hold.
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
      const Part& part = parts.emplace_back(lookup, inputs, embedding.parts.size() == 1);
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
    if (width == 0) return;
    const int64_t rows = Product(parts[0].shape);
    if (parts[0].scatters) {
      const float empty = embedding.parts[0].sparse.empty == Empty::kNaN ? NAN : 0;
      return compute::ScatterBags(context, bags[0], parts[0].entry_bags, rows, empty,
                                  outputs[0].as<float>());
    }
    compute::LookUp(context, bags, rows, outputs[0].as<float>());
    int64_t column = 0;
    for (const Part& part : parts) {
      for (const int64_t bag : part.voids)
        std::fill_n(outputs[0].as<float>() + bag * width + column, part.bags.width, 0.0F);
      column += part.bags.width;
    }
  };
}

}  // namespace zentf::steps
