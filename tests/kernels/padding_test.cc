// The operations that run on only some rows of a padded batch, and GatherNd, which picks rows.
#include <algorithm>

#include "engine/base/error.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using Keys = schema::Attention::Keys;

Array Bound(double value) { return Array({}, Number(value)); }

// For each example one run of positions, which is never empty.
Array RandomRuns(int64_t examples, int64_t positions) {
  Array rows({examples, positions});
  for (int64_t example = 0; example < examples; ++example) {
    const int64_t begin = Coin() ? 0 : Between(0, positions - 1);
    std::fill_n(&rows[example * positions + begin], Between(1, positions - begin), Number(1));
  }
  return rows.As(DType::kBool);
}

Array Packed(const Array& whole, const Array& rows) {
  Array packed({0});
  packed.shape = whole.shape;
  packed.shape[0] = 1, packed.shape[1] = 0;
  const int64_t size = whole.size() / rows.size();
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (rows[row].value == 0) continue;
    const auto first = whole.values.begin() + row * size;
    packed.values.insert(packed.values.end(), first, first + size);
    ++packed.shape[1];
  }
  return packed;
}

TEST(Padding, PacksAndUnpacksEveryTail) {
  for (int64_t size = 0; size <= 70; ++size) {
    const int64_t examples = Between(1, 4), positions = size % 23 == 22 ? 700 : Between(1, 9);
    const Array rows = RandomRuns(examples, positions);
    const Array given =
        Uniform({OneOf<int64_t>({1, examples}), OneOf<int64_t>({1, positions}), size});
    Array whole = BroadcastTo(given, {examples, positions, size});
    const Array packed = Packed(whole, rows);
    Check(schema::PackRows(), {given, rows}, {packed});
    for (int64_t i = 0; i < whole.size(); ++i) whole[i] = rows[i / size].value ? whole[i] : 0;
    Check(schema::UnpackRows(), {packed, rows, Bound(1)}, {whole});
  }
}

TEST(Padding, MagnitudesOnEveryTail) {
  using Of = schema::Magnitude::Of;
  for (int64_t columns = 1; columns <= 70; ++columns) {
    Array matrix = Uniform({columns % 35 == 0 ? 900 : Between(1, 9), columns});
    std::vector<double> rows(matrix.shape[0]), squares(columns), elements;
    for (int64_t i = 0; i < matrix.size(); ++i) {
      const double square = elements.emplace_back(matrix[i].value * matrix[i].value);
      rows[i / columns] += square, squares[i % columns] += square;
    }
    for (const auto& [of, sums] :
         {std::pair(Of::kElements, elements), {Of::kRows, rows}, {Of::kColumns, squares}}) {
      const double longest = std::sqrt(std::ranges::max(sums));
      const double error = (matrix.shape[0] + columns) * kRoundoff * longest;
      Check(schema::Magnitude{of}, {matrix}, {Array({}, Number(longest, error))});
    }
    matrix[Between(0, matrix.size() - 1)] = kNan;
    Check(schema::Magnitude{OneOf({Of::kElements, Of::kRows, Of::kColumns})}, {matrix},
          {Bound(kInf)});
  }
}

// Operands are [examples, positions, heads, depth], and keys outside the runs are masked.
struct PaddedAttention {
  PaddedAttention(int64_t positions, int64_t depth, double hidden = -1e9)
      : rows(RandomRuns(Between(1, 3), positions)), mask({rows.shape[0], 1, 1, positions}) {
    for (int64_t i = 0; i < mask.size(); ++i) mask[i] = rows[i].value ? 0 : hidden;
    const Dims shape = {rows.shape[0], positions, Between(1, 3), depth};
    const Array q = Uniform(shape), k = Uniform(shape), v = Uniform(shape);
    const std::vector<int32_t> axes = {0, 2, 1, 3};
    const Tail scores = Tail().Then(Opcode::kAdd, mask);
    const Array products = reference::MatMul(Transpose(q, axes), Transpose(k, {0, 2, 3, 1}));
    const Array weights = reference::Softmax(scores.After(products));
    expected = Transpose(reference::MatMul(weights, Transpose(v, axes)), axes);

    op = {axes, axes, axes, axes, false, 1, scores.formula, {}};
    op.packs_queries = Coin();
    op.keys = !op.packs_queries || Between(0, 3) > 0 ? Keys::kPacked : Keys::kAll;
    const bool packs_keys = op.keys == Keys::kPacked;
    inputs = {op.packs_queries ? Packed(q, rows) : q, packs_keys ? Packed(k, rows) : k,
              packs_keys ? Packed(v, rows) : v, mask};
    if (op.packs_queries) inputs.push_back(rows), expected = Packed(expected, rows);
    if (packs_keys) inputs.insert(inputs.end(), {rows, Bound(1), Bound(1)});
  }

  bool LacksKeys() const { return op.keys == Keys::kPacked && inputs[1].shape[1] < rows.size(); }

  void Run() const {
    std::vector<steps::Tensor> tensors, outputs(1);
    for (const Array& input : inputs) tensors.push_back(Place(input));
    const Caller caller(1);
    executor::MakeOperator(op)(caller.context(), tensors, outputs);
  }

  Array rows, mask, expected = Array({0});
  schema::Attention op;
  std::vector<Array> inputs;
};

TEST(Padding, AttentionOnPackedRowsOfEveryLength) {
  for (int64_t positions = 1; positions <= 70; ++positions) {
    const PaddedAttention p(positions % 35 == 0 ? 4 * positions : positions, Between(1, 18));
    Check(p.op, p.inputs, {p.expected});
  }
}

TEST(Padding, AttentionGivesUpIfAMissingKeyCouldCount) {
  for (int tried = 0; tried < 12;) {
    const int fault = tried % 3;
    PaddedAttention p(Between(2, 20), 4, fault == 0 ? -20 : -1e9);
    if (!p.LacksKeys()) continue;
    if (fault == 1) p.inputs.end()[-2] = Bound(0x1p40);  // Such a key could outscore the mask.
    if (fault == 2) p.inputs.back() = Bound(OneOf({kInf, kNan}));
    EXPECT_THROW(p.Run(), Unproven) << fault;
    ++tried;
  }
}

TEST(Padding, FindRowsKeepsThePickedRowsAndTheKeysThatTheySee) {
  const Formula add = Tail().Then(Opcode::kAdd, Array({})).formula;
  const Array sizes = Array({2}, {2, 4}).As(DType::kInt64);
  const Array firsts = Array({2}, {0, 4}).As(DType::kInt64);
  const auto check = [&](const Array& mask, const std::vector<double>& rows, double leading) {
    Check(schema::FindRows{1, 0, {{3, true, true, add, {}}}}, {sizes, firsts, mask},
          {Array({2, 4}, rows).As(DType::kBool), Bound(leading).As(DType::kInt64)});
  };
  const double no = -1e9;
  check(Array({2, 1, 4}, {0, 0, no, no, 0, no, 0, no}), {1, 1, 0, 0, 1, 1, 1, 0}, 2);
  // Where every key is hidden, they all count alike.
  check(Array({2, 1, 4}, {0, no, no, no, no, no, no, no}), {1, 0, 0, 0, 1, 1, 1, 1}, 1);
}

TEST(GatherNd, EveryDepthOfIndexAndEveryTail) {
  for (int64_t size = 0; size <= 70; ++size) {
    const Array table = Uniform({Between(1, 4), Between(1, 4), size});
    const int64_t depth = Between(0, size > 0 ? 3 : 2),
                  count = size % 30 == 29 ? 900 : Between(0, 5);
    Dims shape = {count};
    for (int64_t axis = depth; axis < 3; ++axis) shape.push_back(table.shape[axis]);
    Array indices({count, depth}), expected(shape);
    for (int64_t i = 0; i < count; ++i) {
      int64_t part = 0;
      for (int64_t axis = 0; axis < depth; ++axis) {
        const int64_t index = Between(0, table.shape[axis] - 1);
        indices[i * depth + axis] = index;
        part = part * table.shape[axis] + index;
      }
      const int64_t run = expected.size() / count;
      std::copy_n(table.values.begin() + part * run, run, expected.values.begin() + i * run);
    }
    if (size == 0 && count > 0) continue;  // TensorFlow refuses to index an empty table.
    Check(schema::GatherNd(), {table, indices.As(Coin() ? DType::kInt32 : DType::kInt64)},
          {expected});
  }
  CheckRejects(schema::GatherNd(), {Array({2, 3}), Array({1, 2}, {1, 3}).As(DType::kInt32)},
               {"[2,3]"});
}

}  // namespace
}  // namespace zentf::test
