// Lets a region write to a variable's own buffer, as for a key/value cache that gets one new row.
//
// The variable stays locked while the region runs, and is written only if nothing else refers to
// its buffer. A value that was read from it earlier therefore never changes.
//
// Attention skips masked keys only if it has a bound on the cache's elements, and measuring that at
// each call would cost as much as reading them. So we remember the bound, and keep a reference to
// the buffer. Any update by TensorFlow then goes to another buffer, of which we know nothing.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/executor/sweeper.h"
#include "engine/schema/module.h"
#include "engine/steps/operator.h"
#include "tensorflow_plugin/tf/buffer.h"

namespace zentf::tf_ops {

struct KnownBuffer;

// Keeps the references for one region, whose calls may bring the caches of several chats in turn.
class KnownBuffers {
 public:
  KnownBuffers();

  // Gives the tensor its magnitude, if it is a buffer that a region has left in a variable.
  static void Recall(steps::Tensor& tensor);

  // For a write that goes to a buffer whoever holds it.
  static void ForgetMagnitudes();

  // Also lets go of the buffers that no variable has any more.
  void Keep(const std::shared_ptr<KnownBuffer>& buffer);

 private:
  void DropAbandoned(executor::Sweeper::Garbage& garbage);  // Under the lock.

  std::mutex mutex_;
  std::vector<std::shared_ptr<KnownBuffer>> kept_;
  const executor::Sweeper sweeper_;  // It comes last, so no sweep meets a half-destroyed object.
};

// The variables that one call writes to. As for all locks on variables, a thread must take each
// once, and in the order of their addresses.
class WrittenVariables {
 public:
  // For a kernel's input, which was read from the variable. Does nothing unless that is still its
  // value, and nobody else's.
  void TryToTake(const char* variable, schema::State state, const steps::Tensor& input);

  // Points `input` at the variable's value, after giving the variable a copy if others can see it.
  // False if that cannot be done.
  bool Take(const Context& context, const tf::VariableWatch& variable, schema::State state,
            steps::Tensor& input);

  std::span<const schema::State> states() const { return states_; }

  // After a run that has succeeded.
  void Remember(steps::Tensors outputs, KnownBuffers& keeper) const;

 private:
  std::list<tf::VariableLock> locks_;
  std::vector<schema::State> states_;
};

}  // namespace zentf::tf_ops
