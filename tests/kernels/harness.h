// Runs an operation in every way that it can be run, and compares it with a reference.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/base/text.h"
#include "engine/executor/executable.h"
#include "engine/microkernels/kernels.h"
#include "engine/schema/program.h"
#include "engine/steps/tensor.h"
#include "tests/kernels/array.h"
#include "tests/kernels/reference.h"

namespace zentf::test {

struct BackEnd {
  std::string_view name;
  const microkernels::Kernels* kernels;
};

// Each instruction set of this CPU, and the AVX-512 sources through SIMDe.
std::vector<BackEnd> BackEnds();

// Those kernels, with the caches of the first Zen that has such vectors. So plans are the same on
// every machine.
class Using {
 public:
  explicit Using(const microkernels::Kernels& kernels);
  ~Using();

 private:
  const Cpu own_ = GetCpu();
};

// Stops at a failure.
void ForEachBackEnd(FunctionRef<void()> test);

// With AVX-512 both with and without VNNI, which only integer products tell apart.
void ForEachIntegerBackEnd(FunctionRef<void()> test);

// The same with guarded allocations, and with 1 or 3 threads at random.
void ForEachIntegerBackEndGuarded(FunctionRef<void(const Context&)> test);

// Each back end with 1, 2, 3 and 8 threads, and with guarded allocations.
void ForEachBackEndAndBudget(FunctionRef<void(const Context&)> test);

enum class Placement {
  kBeforeGuard,  // Read-only. The page after its last byte faults.
  kAfterGuard,   // Read-only. The page before its first byte faults.
  kWritable,     // Before a guard page, and operators may use it for their output.
};

steps::Tensor Place(const Array& array, Placement placement = Placement::kBeforeGuard);

inline steps::Tensor GuardedOutput(const Dims& shape) {
  return Place(Array(shape, kNan), Placement::kWritable);
}

// The tensor as a Weights step gives it.
steps::Tensor MarkAsWeight(steps::Tensor tensor, bool cached = true);

testing::AssertionResult Matches(const steps::Tensor& actual, const Array& expected);

// Its outputs as bytes, when they are asked to be deterministic.
std::string DeterministicBytes(const schema::Operation& operation, const std::vector<Array>& inputs,
                               size_t outputs, int threads, bool cached);

// On every back end, with each budget, placement and packing, and with guarded allocations. Under
// determinism its bits must depend neither on the threads nor on whether its weights are cached.
void Check(const schema::Operation& operation, const std::vector<Array>& inputs,
           const std::vector<Array>& expected);

// On eight clusters of eight cores, of which it must use `least_threads`, with and without packed
// weights. Under determinism its bits must be those of one thread.
void CheckOnManyCores(const schema::Operation& operation, const std::vector<Array>& inputs,
                      const std::vector<Array>& expected, int least_threads);

// How many threads the widest launch of `run` would have.
int WidestLaunch(const Seating& seating, FunctionRef<void(const Context&)> run);

// Makes each allocation fail in turn. It must throw and leak nothing, and the next call must work.
void CheckFailedAllocations(const schema::Operation& operation, const std::vector<Array>& inputs,
                            const Array& expected);

// Expects InvalidArgument, with each of `parts` in its message.
void CheckRejects(const schema::Operation& operation, const std::vector<Array>& inputs,
                  const std::vector<std::string>& parts);

// A formula with its inputs after the first.
struct Tail {
  // Appends `opcode`, with the value so far as its first operand.
  Tail& Then(Opcode opcode, Operand second = {}, Operand third = {});
  Tail& Then(Opcode opcode, float constant) { return Then(opcode, Operand::Constant(constant)); }
  Tail& Then(Opcode opcode, const Array& input) { return Then(opcode, Read(input)); }
  Operand Read(const Array& input);
  Operand Last() const;

  Array After(const Array& first) const { return reference::Evaluate(formula, Following({first})); }
  std::vector<Array> Following(std::vector<Array> first) const;

  Formula formula;
  std::vector<Array> inputs;
};

// One of the epilogues that models have, for a result of that shape. It keeps integers exact.
Tail UsualTail(const Dims& shape);

// Any opcodes, with inputs of any type that broadcast in any way, at times beyond `shape`.
Tail RandomTail(const Dims& shape);

}  // namespace zentf::test
