#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using LookupKind = schema::Lookup::Kind;
using Pooling = schema::Lookup::Pooling;
using Coding = schema::Lookup::Coding;

constexpr int64_t kTableRows = 11;

// Each row is its codes, and then a scale and an offset. Those leave the values exact.
Array AddRowwiseTable(const schema::Lookup& lookup, int64_t width, std::vector<Array>& inputs) {
  const int64_t in_byte = lookup.codes_in_byte(), bits = 8 / in_byte;
  const int64_t row_bytes = (width + schema::Lookup::kRowwiseTail) / in_byte;
  Array bytes = Integers({kTableRows, row_bytes}, 0, 255), table({kTableRows, width});
  for (int64_t row = 0; row < kTableRows; ++row) {
    const float pair[] = {OneOf({0.0F, 0.25F, 2.0F}), static_cast<float>(Between(0, 9))};
    const Half narrow_pair[] = {Half::From(pair[0]), Half::From(pair[1])};
    const auto tail = in_byte == 1 ? std::as_bytes(std::span<const float>(pair))
                                   : std::as_bytes(std::span<const Half>(narrow_pair));
    for (int64_t i = 0; i < std::ssize(tail); ++i)
      bytes[row * row_bytes + width / in_byte + i] = static_cast<int>(tail[i]);
    for (int64_t k = 0; k < width; ++k) {
      const auto byte = static_cast<int64_t>(bytes[row * row_bytes + k / in_byte].value);
      table[row * width + k] = (byte >> k * bits % 8 & ((1 << bits) - 1)) * pair[0] + pair[1];
    }
  }
  inputs.push_back(bytes.As(DType::kUInt8));
  return table;
}

// Appends a table's inputs, and gives the values that it stands for. Those are exact.
Array AddTable(const schema::Lookup& lookup, int64_t width, std::vector<Array>& inputs) {
  if (lookup.coding == Coding::kFloats) return inputs.emplace_back(Uniform({kTableRows, width}));
  if (lookup.is_rowwise()) return AddRowwiseTable(lookup, width, inputs);
  const int64_t bits = lookup.coding == Coding::kBytes ? 8 : 4,
                row_bytes = CeilDiv(width * bits, 8);
  const bool signed_bytes = Coin(),
             is_signed = bits == 8 ? signed_bytes : lookup.coding == Coding::kSignedNibbles;
  const Array bytes = signed_bytes ? Integers({kTableRows, row_bytes}, -128, 127).As(DType::kInt8)
                                   : Integers({kTableRows, row_bytes}, 0, 255).As(DType::kUInt8);
  Array scales = Integers({kTableRows, 3}), groups = Array({width}).As(DType::kInt32);
  for (Number& scale : scales.values) scale = std::exp2(scale.value);
  const Array zeros = Integers(Coin() ? scales.shape : Dims(), 0, 9)
                          .As(OneOf({DType::kFloat, DType::kInt8, DType::kUInt8}));
  const int64_t run = OneOf({1, 17, 32, 999});
  for (int64_t k = 0; k < width; ++k) groups[k] = k / run % 3;
  Array table({kTableRows, width});
  for (int64_t i = 0; i < table.size(); ++i) {
    const int64_t row = i / width, k = i % width, at = row * 3 + groups[k].value;
    int64_t code =
        static_cast<int64_t>(bytes[row * row_bytes + k * bits / 8].value) >> k * bits % 8 &
        ((1 << bits) - 1);
    if (is_signed && code >> (bits - 1)) code -= 1 << bits;
    const double level = code - zeros[zeros.rank() == 0 ? 0 : at].value;
    table[i] = lookup.divides ? level / scales[at].value : level * scales[at].value;
  }
  inputs.insert(inputs.end(), {bytes, scales, zeros, groups});
  return table;
}

// Appends a random part's inputs, and gives its [rows, width] result.
Array AddPart(const schema::Lookup& lookup, int64_t rows, int64_t width, Range bag_sizes,
              std::vector<Array>& inputs) {
  if (lookup.kind == LookupKind::kGiven) return inputs.emplace_back(Uniform({rows, width}));
  const bool segmented = lookup.kind >= LookupKind::kSegments;
  const int64_t bag =
      lookup.kind == LookupKind::kRows ? 1 : Between(bag_sizes.begin, bag_sizes.end);
  std::vector<double> segments, splits = {0};
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t size = segmented ? Between(row + 1 == rows ? 1 : 0, bag) : bag;
    segments.insert(segments.end(), size, row);
    splits.push_back(std::ssize(segments));
  }
  const int64_t count = std::ssize(segments);
  const Array table = AddTable(lookup, width, inputs);
  const Array ids = Integers(lookup.kind == LookupKind::kBags ? Dims{rows, bag} : Dims{count},
                             -lookup.wrap, kTableRows - 1);
  const Array weights = lookup.weighted() ? Uniform({count}) : Array({count}, 1);
  inputs.push_back(ids.As(OneOf({DType::kInt32, DType::kInt64})));
  const Array bags =
      lookup.kind == LookupKind::kSplits ? Array({rows + 1}, splits) : Array({count}, segments);
  if (segmented) inputs.push_back(bags.As(OneOf({DType::kInt32, DType::kInt64})));
  if (lookup.weighted()) inputs.push_back(weights);

  std::vector<Sum> sums(rows * width);
  std::vector<double> sizes(rows);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = ids[i].value + (ids[i].value < 0 ? lookup.wrap : 0);
    for (int64_t k = 0; k < width; ++k)
      sums[segments[i] * width + k].Add(table[id * width + k], weights[i]);
    ++sizes[segments[i]];
  }
  Array result({rows, width});
  for (int64_t i = 0; i < result.size(); ++i) {
    const double size = lookup.pooling == Pooling::kSum ? 1 : std::max(1.0, sizes[i / width]);
    result[i] = sums[i].Total(lookup.pooling == Pooling::kMean ? size : std::sqrt(size));
    if (lookup.kind == LookupKind::kRows) result[i].error = 0;
  }
  return result;
}

void CheckRandomParts(int64_t parts, int64_t rows, int64_t width) {
  schema::Embedding embedding = {{}, Coin()};
  std::vector<Array> inputs, results;
  for (int64_t part = 0; part < parts; ++part) {
    schema::Lookup& lookup = embedding.parts.emplace_back();
    lookup.kind =
        static_cast<LookupKind>(Between(0, static_cast<int>(LookupKind::kWeightedSegments)));
    lookup.wrap = Coin() ? kTableRows : 0;
    if (lookup.kind != LookupKind::kGiven && Coin()) {
      lookup.coding = OneOf({Coding::kBytes, Coding::kSignedNibbles, Coding::kUnsignedNibbles});
      lookup.divides = Coin();
    }
    if (lookup.kind == LookupKind::kBags || lookup.kind == LookupKind::kSegments) {
      lookup.pooling = OneOf({Pooling::kSum, Pooling::kMean, Pooling::kSqrtN});
    }
    results.push_back(AddPart(lookup, rows, embedding.stack || part == 0 ? width : Between(0, 20),
                              {1, 20}, inputs));
  }
  Array expected = Concatenate(results, 1);
  if (embedding.stack) expected.shape = {rows, parts, width};
  Check(embedding, inputs, {expected});
}

TEST(Embedding, EveryWidth) {
  for (int64_t width = 0; width <= 135; ++width)
    CheckRandomParts(Between(1, 4), Between(1, 9), width);
}

TEST(Embedding, EveryWidthOfCodes) {
  for (const Coding coding : {Coding::kBytes, Coding::kSignedNibbles, Coding::kUnsignedNibbles}) {
    for (int64_t width = 1; width <= 50; ++width) {
      const schema::Lookup lookup = {LookupKind::kRows, Pooling::kSum, 0, coding};
      std::vector<Array> inputs;
      const Array expected = AddPart(lookup, 20, width, {1, 1}, inputs);
      Check(schema::Embedding{{lookup}}, inputs, {expected});
    }
  }
}

TEST(Embedding, EveryWidthOfBagsBySplits) {
  for (const Coding coding : {Coding::kFloats, Coding::kRowwiseBytes, Coding::kRowwiseNibbles}) {
    for (int64_t count = 1; count <= 40; ++count) {
      schema::Lookup lookup = {LookupKind::kSplits, OneOf({Pooling::kSum, Pooling::kMean}), 0,
                               coding};
      lookup.sparse.weighted = lookup.pooling == Pooling::kSum && Coin();
      std::vector<Array> inputs;
      const int64_t width = coding == Coding::kRowwiseNibbles ? 2 * count : count;
      const Array expected = AddPart(lookup, 9, width, {1, 6}, inputs);
      Check(schema::Embedding{{lookup}}, inputs, {expected});
    }
  }
}

TEST(Embedding, RejectsSplitsThatDoNotCoverTheIds) {
  const Array ids = Array({3}).As(DType::kInt64);
  for (const std::vector<double>& splits :
       {std::vector<double>{}, {1, 3}, {0, 2}, {0, 4, 3}, {0, -1, 3}}) {
    CheckRejects(schema::Embedding{{{LookupKind::kSplits}}},
                 {Array({4, 2}), ids, Array({std::ssize(splits)}, splits).As(DType::kInt32)},
                 {"must rise from 0"});
  }
  CheckRejects(schema::Embedding{{{LookupKind::kRows, Pooling::kSum, 0, Coding::kRowwiseBytes}}},
               {Array({4, 7}).As(DType::kUInt8), ids}, {"[4,7]"});
}

TEST(Embedding, RejectsCodesThatDoNotFit) {
  const schema::Embedding coded = {{{LookupKind::kRows, Pooling::kSum, 0, Coding::kBytes}}};
  const Array codes = Array({4, 2}).As(DType::kInt8), zero({}), id = Array({1}).As(DType::kInt32);
  const auto groups = [](double last) { return Array({2}, {0, last}).As(DType::kInt32); };
  CheckRejects(coded, {codes, Array({3, 1}), zero, groups(0), id}, {"[4,2]", "[3,1]"});
  CheckRejects(coded, {codes, Array({4, 1}), zero, groups(1), id}, {"[0, 1)"});
  CheckRejects(coded, {codes, Array({4, 1}), zero, groups(0), Array({1}, 4).As(DType::kInt32)},
               {"[0, 4)"});
}

TEST(Embedding, FewLargeBagsAreCutOnManyCores) {
  const schema::Embedding embedding = {
      {{LookupKind::kBags, Pooling::kMean},
       {LookupKind::kRows},
       {LookupKind::kBags, Pooling::kSum, 0, Coding::kSignedNibbles},
       {LookupKind::kGiven},
       {LookupKind::kWeightedSegments},
       {LookupKind::kSegments, Pooling::kSqrtN}},
      false};
  std::vector<Array> inputs, results;
  for (const schema::Lookup& lookup : embedding.parts)
    results.push_back(AddPart(lookup, 2, Between(30, 70), {5000, 6000}, inputs));
  CheckOnManyCores(embedding, inputs, {Concatenate(results, 1)}, 32);
}

TEST(Embedding, ManyTablesAcrossThreads) {
  CheckRandomParts(26, 130, 16);
  CheckRandomParts(2, 700, 64);
}

TEST(Embedding, NoRows) {
  for (int round = 0; round < 10; ++round) CheckRandomParts(2, 0, 5);
}

TEST(Embedding, IdsOfAnyRank) {
  const Array table({3, 2}, {1, 2, 3, 4, 5, 6});
  const schema::Embedding rows = {{{LookupKind::kRows}}};
  Check(rows, {table, Array({}, 2).As(DType::kInt32)}, {Array({2}, {5, 6})});
  Check(rows, {table, Array({2, 1}, {1, 0}).As(DType::kInt64)}, {Array({2, 1, 2}, {3, 4, 1, 2})});
  Check(schema::Embedding{{{LookupKind::kBags}}}, {table, Array({2, 0}).As(DType::kInt32)},
        {Array({2, 2})});
}

TEST(Embedding, RejectsIdsOutsideTheTable) {
  const Array table({4, 2});
  for (const int64_t id : {int64_t{4}, int64_t{-1}, (int64_t{1} << 32) + 1, INT64_MIN}) {
    Array ids = Integers({3000}, 0, 3).As(DType::kInt64);
    ids[2777] = id;
    const std::vector<std::string> message = {std::to_string(id), "[0, 4)"};
    CheckRejects(schema::Embedding{{{LookupKind::kRows}}}, {table, ids}, message);
    CheckRejects(schema::Embedding{{{LookupKind::kBags, Pooling::kMean}}}, {table, ids}, message);
    CheckRejects(schema::Embedding{{{LookupKind::kSegments}}},
                 {table, ids, Array({3000}).As(DType::kInt32)}, message);
  }
  CheckRejects(schema::Embedding{{{LookupKind::kRows, Pooling::kSum, 4}}},
               {table, Array({1}, -5).As(DType::kInt32)}, {"[0, 4)"});
}

TEST(Embedding, RejectsBadSegmentsAndShapes) {
  const Array table({4, 2});
  const Array ids = Array({2}).As(DType::kInt32);
  const schema::Embedding sparse = {{{LookupKind::kSegments}}};
  CheckRejects(sparse, {table, ids, Array({2}, {1, 0}).As(DType::kInt32)}, {"not increasing"});
  CheckRejects(sparse, {table, ids, Array({2}, {-1, 0}).As(DType::kInt32)},
               {"id -1 out of range [0, 1)"});
  CheckRejects(sparse, {table, ids, Array({3}).As(DType::kInt32)}, {"[2]", "[3]"});
  CheckRejects(schema::Embedding{{{LookupKind::kRows}, {LookupKind::kGiven}}},
               {table, ids, Array({3, 2})}, {"[2]", "[3]"});
}

}  // namespace
}  // namespace zentf::test
