// Loops, their replay, lists that are mapped as they are read, and branches. Every value is a small
// integer, so the references are exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "engine/executor/executable.h"
#include "engine/executor/trace.h"
#include "engine/schema/verify.h"
#include "tests/kernels/harness.h"

namespace zentf::test::control_flow {
namespace {

using executor::Executable, steps::Tensor;
using enum schema::Integer::Kind;
using enum schema::Layout::Kind;
using enum schema::List::Kind;
using Tensors = std::vector<Tensor>;

// Writes a program. Its inputs are the values 0, 1 and so on, and each method gives a new value.
class Writer {
 public:
  explicit Writer(int32_t inputs) : program_{inputs, {}, {}}, values_(inputs) {}

  int32_t Add(schema::Operation operation, std::vector<int32_t> inputs, std::string name = "",
              int32_t outputs = 1) {
    program_.steps.push_back({std::move(name), std::move(operation), std::move(inputs), outputs});
    return std::exchange(values_, values_ + outputs);
  }
  int32_t Int(int32_t value) {
    const std::string bytes(reinterpret_cast<const char*>(&value), sizeof value);
    return Add(schema::Constant{DType::kInt32, {}, bytes}, {});
  }
  int32_t Next(int32_t counter) { return Add(schema::Integer{kAdd}, {counter, Int(1)}, "count"); }
  int32_t Sum(int32_t a, int32_t b) {
    return Add(schema::Elementwise{{{Opcode::kAdd, {Operand::Input(0), Operand::Input(1)}}}},
               {a, b});
  }
  int32_t Negate(int32_t a, std::string name) {
    return Add(schema::Elementwise{{{Opcode::kNeg, {Operand::Input(0)}}}}, {a}, std::move(name));
  }
  schema::Program Return(std::vector<int32_t> results) {
    program_.results = std::move(results);
    return program_;
  }

 private:
  schema::Program program_;
  int32_t values_;
};

// A program of one step, which takes the program's inputs.
Executable Only(const schema::Operation& operation) {
  const schema::Traits traits = TraitsOf(operation);
  std::vector<int32_t> inputs, results;
  for (int32_t i = 0; i < traits.inputs.least; ++i) inputs.push_back(i);
  for (int32_t i = 0; i < traits.outputs.least; ++i) results.push_back(inputs.size() + i);
  Writer writer(inputs.size());
  writer.Add(operation, inputs, "outer", results.size());
  const schema::Program program = writer.Return(results);
  Verify(program);
  return Executable(program);
}

// Runs `body` while its first input is less than its last.
schema::Loop Counted(const schema::Program& body) {
  Writer condition(body.inputs);
  return {condition.Return({condition.Add(schema::Integer{kLess}, {0, body.inputs - 1})}), body};
}

Array Int(int64_t value) { return Array({}, value).As(DType::kInt32); }
Array Truth(bool value) { return Array({}, value).As(DType::kBool); }

// In read-only memory, so that a write to an input is a crash.
Tensors Placed(const std::vector<Array>& arrays) {
  Tensors placed;
  for (const Array& array : arrays) placed.push_back(Place(array));
  return placed;
}

Tensors Call(const Executable& program, const Tensors& inputs,
             const std::atomic<bool>* cancelled = nullptr) {
  Caller caller(2);
  caller.CancelWhen(cancelled);
  Tensors outputs(program.outputs());
  program.Run(caller.context(), {}, inputs, outputs);
  return outputs;
}

void ExpectError(const Executable& program, const Tensors& inputs, const std::string& part) {
  try {
    Call(program, inputs);
    ADD_FAILURE() << "No error with: " << part;
  } catch (const InvalidArgument& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error.what());
  }
}

// Counts the runs of the steps with one name, and tells `after_each` of the count.
class Runs : executor::StepListener {
 public:
  explicit Runs(std::string node, std::function<void(int)> after_each = {})
      : node_(std::move(node)), after_each_(std::move(after_each)) {
    StartListening(*this);
  }
  ~Runs() override { StopListening(*this); }
  int count() const { return count_; }

 private:
  void OnStep(const executor::StepTiming& timing) override {
    if (timing.node != node_) return;
    ++count_;
    if (after_each_) after_each_(count_);
  }

  const std::string node_;
  const std::function<void(int)> after_each_;
  int count_ = 0;
};

// A step that reads only invariants runs in every ordinary iteration, and in no replayed one. The
// bodies below name such a step "invariant", so its runs show how much of a loop was replayed.
// Replay starts after two ordinary iterations, one that is measured and one that is recorded.
constexpr int kBeforeReplay = 4;

// h = h * w - b, where w moves each column one place on. Inputs: i, h, w, b and the count.
class Recurrence {
 public:
  explicit Recurrence(int64_t rows) : h_(Integers({rows, kWidth})) {
    for (int64_t k = 0; k < kWidth; ++k) w_[k * kWidth + (k + 1) % kWidth] = 1;
  }

  static schema::Loop Loop() {
    Writer body(5);
    const int32_t product = body.Add(schema::MatMul(), {1, 2});
    return Counted(body.Return({body.Next(0), body.Sum(product, body.Negate(3, "invariant"))}));
  }

  Tensors Inputs(int count) const { return Placed({Int(0), h_, w_, b_, Int(count)}); }

  Array After(int count) const {
    Array h = h_;
    for (int iteration = 0; iteration < count; ++iteration) {
      const Array before = h;
      for (int64_t i = 0; i < h.size(); ++i) {
        const int64_t column = i % kWidth;
        h[i] = before[i - column + (column + kWidth - 1) % kWidth].value - b_[column].value;
      }
    }
    return h;
  }

 private:
  static constexpr int64_t kWidth = 19;
  Array h_, w_{{kWidth, kWidth}}, b_ = Integers({kWidth});
};

TEST(Loop, GivesTheLastStateWhereverItEnds) {
  const Executable loop = Only(Recurrence::Loop());
  for (const int64_t rows : {0, 1, 7}) {
    const Recurrence recurrence(rows);
    for (const int count : {0, 1, 2, 3, 4, 5, 6, 30}) {
      SCOPED_TRACE(StrCat(rows, " rows, ", count, " iterations"));
      const Runs ordinary("invariant"), all("count");
      const Tensors state = Call(loop, recurrence.Inputs(count));
      EXPECT_TRUE(Matches(state[0], Int(count)));
      EXPECT_TRUE(Matches(state[1], recurrence.After(count)));
      EXPECT_EQ(ordinary.count(), std::min(count, kBeforeReplay));
      EXPECT_EQ(all.count(), count);
    }
  }
}

TEST(Loop, ALargeStateIsNotReplayed) {
  const Recurrence recurrence(1000);
  const Runs ordinary("invariant");
  EXPECT_TRUE(
      Matches(Call(Only(Recurrence::Loop()), recurrence.Inputs(6))[1], recurrence.After(6)));
  EXPECT_EQ(ordinary.count(), 6);
}

TEST(Loop, RefusesAConditionThatIsNoScalar) {
  Writer body(2);
  ExpectError(Only(Counted(body.Return({body.Next(0)}))),
              Placed({Int(0), Array({2}, 5).As(DType::kInt32)}), "must be a scalar bool");
}

TEST(Loop, StopsWithinAnIterationOfBeingCancelled) {
  const Executable loop = Only(Recurrence::Loop());
  const Recurrence recurrence(2);
  for (int iterations = 0; iterations < 8; ++iterations) {
    std::atomic<bool> cancelled = iterations == 0;
    const Runs all("count", [&](int count) { cancelled = count >= iterations; });
    EXPECT_THROW(Call(loop, recurrence.Inputs(1000), &cancelled), Cancelled);
    EXPECT_GE(all.count(), iterations);
    EXPECT_LE(all.count(), iterations + 1);
  }
}

TEST(Loop, AnErrorInAnyIterationNamesItsNode) {
  // Inputs: i, a total, the i at which the divisor is zero, and the count.
  Writer body(4);
  const int32_t divisor = body.Add(schema::Integer{kSub}, {2, 0});
  const int32_t share = body.Add(schema::Integer{kFloorDiv}, {body.Int(60), divisor}, "divide");
  const Executable loop =
      Only(Counted(body.Return({body.Next(0), body.Add(schema::Integer{kAdd}, {1, share})})));
  for (int zero_at = 0, total = 0; zero_at < 8; total += 60 / ++zero_at) {
    ExpectError(loop, Placed({Int(0), Int(0), Int(zero_at), Int(20)}), "outer: divide: ");
    const Tensors ending_in_time = Placed({Int(0), Int(0), Int(zero_at), Int(zero_at)});
    EXPECT_TRUE(Matches(Call(loop, ending_in_time)[1], Int(total)));
  }
}

TEST(Loop, AnInnerLoopIsReplayedInEachIterationOfTheOuter) {
  Writer body(5);
  const int32_t inner = body.Add(Recurrence::Loop(), {body.Int(0), 1, 2, 3, 4}, "inner", 2);
  const Executable loop = Only(Counted(body.Return({body.Next(0), inner + 1})));
  const Recurrence recurrence(2);
  const Runs ordinary("invariant");
  EXPECT_TRUE(Matches(Call(loop, recurrence.Inputs(6))[1], recurrence.After(6 * 6)));
  EXPECT_EQ(ordinary.count(), 6 * kBeforeReplay);
}

TEST(Replay, CarriesPartsOfTheStateThatChangePlaces) {
  // (a, b, c) = (c - step, a, b)
  Writer body(6);
  const int32_t sum = body.Sum(3, body.Negate(4, "invariant"));
  const Executable loop = Only(Counted(body.Return({body.Next(0), sum, 1, 2})));
  double a = 100, b = 200, c = 300;
  for (int count = 0; count < 10; ++count, c = std::exchange(b, std::exchange(a, c - 1))) {
    const Runs ordinary("invariant");
    const Tensors state = Call(loop, Placed({Int(0), Array({5}, 100), Array({5}, 200),
                                             Array({5}, 300), Array({}, 1), Int(count)}));
    EXPECT_TRUE(Matches(state[1], Array({5}, a)));
    EXPECT_TRUE(Matches(state[2], Array({5}, b)));
    EXPECT_TRUE(Matches(state[3], Array({5}, c)));
    EXPECT_EQ(ordinary.count(), std::min(count, kBeforeReplay));
  }
}

TEST(Replay, GivesWayToOrdinaryIterationsWhenAShapeChanges) {
  // Appends i / period copies of -fill. Inputs: i, the vector, [period], fill and the count.
  Writer body(5);
  const int32_t length = body.Add(schema::Integer{kFloorDiv}, {0, 2});
  const int32_t tail = body.Add(schema::Layout{kFill}, {length, body.Negate(3, "invariant")});
  const int32_t longer = body.Add(schema::Layout{kConcat}, {1, tail, body.Int(0)});
  const Executable loop = Only(Counted(body.Return({body.Next(0), longer})));
  constexpr int kCount = 12;
  for (int period = 1; period <= kCount; ++period) {
    SCOPED_TRACE(period);
    int64_t size = 2;
    for (int i = 0; i < kCount; ++i) size += i / period;
    Array expected({size}, -7);
    expected[0] = expected[1] = 3;
    const Runs ordinary("invariant");
    const Tensors state =
        Call(loop, Placed({Int(0), Array({2}, 3), Array({1}, period).As(DType::kInt32),
                           Array({}, 7), Int(kCount)}));
    EXPECT_TRUE(Matches(state[0], Int(kCount)));
    EXPECT_TRUE(Matches(state[1], expected));
    // With a shorter period the recording fails, and its iteration is run again.
    EXPECT_EQ(ordinary.count(),
              period < kBeforeReplay ? kCount + 1 : kCount - period + kBeforeReplay);
  }
}

// Reads item (i * stride) mod `modulus` of the negated sequence in iteration i, and writes the
// running totals less `step` to a list. Inputs: the sequence, h, step, stride, modulus and count.
// Results: that list stacked, and the list as it was reserved.
Executable Scan(bool mapped) {
  // Inputs: i, h, the totals, the items, step, stride, modulus and the count.
  Writer body(8);
  const int32_t index =
      body.Add(schema::Integer{kFloorMod}, {body.Add(schema::Integer{kMul}, {0, 5}), 6});
  const int32_t item = body.Add(schema::List{kGetItem}, {3, index, body.Int(-1)}, "read");
  const int32_t h = body.Sum(body.Sum(1, item), body.Negate(4, "invariant"));
  const int32_t totals = body.Add(schema::List{kSetItem}, {2, 0, h});

  Writer map(1), scan(6);
  const int32_t any = scan.Int(-1), shape = scan.Add(schema::Shape(), {1});
  const int32_t items = mapped
                            ? scan.Add(schema::MappedList{map.Return({map.Negate(0, "map")})}, {0})
                            : scan.Add(schema::List{kFromTensor}, {scan.Negate(0, "map"), any});
  const int32_t reserved = scan.Add(schema::List{kReserve}, {shape, 5});
  const int32_t state = scan.Add(Counted(body.Return({body.Next(0), h, totals})),
                                 {scan.Int(0), 1, reserved, items, 2, 3, 4, 5}, "scan", 3);
  const schema::Program program = scan.Return({scan.Add(schema::List{kStack}, {state + 2, any}),
                                               scan.Add(schema::List{kStack}, {reserved, any})});
  Verify(program);
  return Executable(program);
}

// 24 items of 100 rows, which are mapped in four blocks.
struct Sequence {
  static constexpr int kItems = 24, kBlocks = 4, kRows = 100;

  Tensors Inputs(int stride, int count, int modulus = kItems) const {
    return Placed({items, Array({kRows, 1}), Array({}, 1), Int(stride), Int(modulus), Int(count)});
  }

  Array Totals(int stride, int count) const {
    Array totals({count, kRows, 1});
    for (int i = 0; i < count * kRows; ++i) {
      const double item = items[i / kRows * stride % kItems * kRows + i % kRows].value;
      totals[i] = (i < kRows ? 0 : totals[i - kRows].value) - item - 1;
    }
    return totals;
  }

  const Array items = Integers({kItems, kRows, 1});
};

TEST(Replay, ReadsAndWritesListsInAnyOrderAndLeavesASharedOneAlone) {
  const Sequence sequence;
  for (const bool mapped : {false, true}) {
    const Executable scan = Scan(mapped);
    for (const int stride : {1, Sequence::kItems - 1, 7}) {
      for (const int count : {0, 3, 4, 5, 30}) {
        SCOPED_TRACE(StrCat("mapped ", int{mapped}, ", stride ", stride, ", count ", count));
        const Runs ordinary("invariant");
        const Tensors lists = Call(scan, sequence.Inputs(stride, count));
        EXPECT_TRUE(Matches(lists[0], sequence.Totals(stride, count)));
        EXPECT_TRUE(Matches(lists[1], Array({count, Sequence::kRows, 1})));
        EXPECT_EQ(ordinary.count(), std::min(count, kBeforeReplay));
      }
    }
  }
}

TEST(Replay, RefusesAnIndexBeyondAList) {
  for (const bool mapped : {false, true})
    ExpectError(Scan(mapped), Sequence().Inputs(1, 30, 30), "read: Trying to access element 24");
}

TEST(MappedList, MapsEachBlockOnceAndOnlyIfItIsRead) {
  const Executable scan = Scan(true);
  for (const auto& [count, blocks] : {std::pair(0, 0), {6, 1}, {7, 2}, {24, Sequence::kBlocks}}) {
    const Runs maps("map");
    Call(scan, Sequence().Inputs(1, count));
    EXPECT_EQ(maps.count(), blocks);
  }
}

TEST(MappedList, RefusesAMapThatMixesItemsAndASequenceOfScalars) {
  Writer map(1), reader(1);
  const schema::MappedList doubled = {
      map.Return({map.Add(schema::Layout{kConcat}, {0, 0, map.Int(0)})})};
  const int32_t list = reader.Add(doubled, {0});
  const Executable read(
      reader.Return({reader.Add(schema::List{kGetItem}, {list, reader.Int(0), reader.Int(-1)})}));
  ExpectError(read, Placed({Array({3, 2})}), "The items of a list were mixed");
  ExpectError(read, Placed({Array({3})}), "Expected a sequence");
}

// Gives (a, a) if its condition is false, and (a / b, b) if it is true.
schema::Branch KeepOrDivide() {
  Writer keep(2), divide(2);
  const int32_t quotient = divide.Add(schema::Integer{kFloorDiv}, {0, 1}, "divide");
  return {keep.Return({0, 0}), divide.Return({quotient, 1})};
}

TEST(Branch, RunsOnlyTheArmThatItsConditionChooses) {
  const Executable branch = Only(KeepOrDivide());
  const Tensors divided = Call(branch, Placed({Truth(true), Int(12), Int(4)}));
  EXPECT_TRUE(Matches(divided[0], Int(3)));
  EXPECT_TRUE(Matches(divided[1], Int(4)));
  for (const Tensor& kept : Call(branch, Placed({Truth(false), Int(12), Int(0)})))
    EXPECT_TRUE(Matches(kept, Int(12)));
  ExpectError(branch, Placed({Truth(true), Int(12), Int(0)}), "outer: divide: ");
}

TEST(Branch, RefusesAConditionThatIsNoScalarBool) {
  for (const Array& condition : {Array({2}, 1).As(DType::kBool), Int(1)})
    ExpectError(Only(KeepOrDivide()), Placed({condition, Int(1), Int(1)}), "must be a scalar");
}

// Halves its state whenever i is a multiple of 3. Inputs: i, the state and the count.
Executable Halving() {
  Writer body(3);
  const int32_t rest = body.Add(schema::Integer{kFloorMod}, {0, body.Int(3)});
  const int32_t due = body.Add(schema::Integer{kEqual}, {rest, body.Int(0)});
  const int32_t next = body.Add(KeepOrDivide(), {due, 1, body.Int(2)}, "branch", 2);
  return Only(Counted(body.Return({body.Next(0), next})));
}

TEST(Branch, ChoosesAfreshInEachIterationOfALoop) {
  const Executable loop = Halving();
  for (int count = 0; count < 12; ++count) {
    const Tensors state = Call(loop, Placed({Int(0), Int(4096), Int(count)}));
    EXPECT_TRUE(Matches(state[1], Int(4096 >> (count + 2) / 3)));
  }
}

// Nothing listens here, since the listeners' lock would hide races from ThreadSanitizer.
TEST(Loop, ServesManyCallersAtOnce) {
  const Executable loop = Only(Recurrence::Loop()), scan = Scan(true), halving = Halving();
  const Recurrence recurrence(3);
  const Sequence sequence;
  std::vector<std::jthread> callers;
  for (const int count : {3, 9, 18, 27}) {
    const Tensors inputs[] = {recurrence.Inputs(count), sequence.Inputs(1, count),
                              Placed({Int(0), Int(4096), Int(count)})};
    callers.emplace_back([&, count, inputs] {
      for (int call = 0; call < 10; ++call) {
        EXPECT_TRUE(Matches(Call(loop, inputs[0])[1], recurrence.After(count)));
        EXPECT_TRUE(Matches(Call(scan, inputs[1])[0], sequence.Totals(1, count)));
        EXPECT_TRUE(Matches(Call(halving, inputs[2])[1], Int(4096 >> count / 3)));
      }
    });
  }
}

TEST(MappedList, ServesLoopsThatRunSideBySide) {
  // Sums the items from i on. Inputs: i, the sum, the last item, the list and the count.
  Writer map(1), body(5);
  const int32_t item = body.Add(schema::List{kGetItem}, {3, 0, body.Int(-1)});
  const Executable sum = Only(Counted(body.Return({body.Next(0), body.Sum(1, item), item})));
  const Executable mapped = Only(schema::MappedList{map.Return({map.Negate(0, "map")})});
  const Sequence sequence;
  const Tensor list = Call(mapped, Placed({sequence.items}))[0];
  std::vector<std::jthread> callers;
  for (const int first : {0, 5, 13}) {
    Array expected({Sequence::kRows, 1});
    Tensors inputs = Placed({Int(first), expected, expected, Int(Sequence::kItems)});
    inputs.insert(inputs.begin() + 3, list);
    for (int i = first * Sequence::kRows; i < sequence.items.size(); ++i)
      expected[i % Sequence::kRows].value -= sequence.items[i].value;
    callers.emplace_back([&sum, inputs, expected] {
      for (int call = 0; call < 20; ++call) EXPECT_TRUE(Matches(Call(sum, inputs)[1], expected));
    });
  }
}

}  // namespace
}  // namespace zentf::test::control_flow
