#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/executor/binder.h"
#include "engine/executor/buffer.h"
#include "engine/runtime/host_threads.h"
#include "engine/runtime/turns.h"
#include "engine/schema/module.h"

namespace zentf::executor {

struct CallOptions {
  int threads = 1;  // The most that this call and those beside it may keep busy.
  bool deterministic = false;
  bool flush_denormals = true;
  const std::atomic<bool>* cancelled = nullptr;  // Loops look at it between iterations.
  ParallelFor* host_threads = nullptr;  // If set, the call borrows those in place of our workers.
};

// Frees what all models have derived from the weight whose keys have this id. A host that gives its
// weights no owners calls it when one has gone.
void ForgetWeight(uint64_t id);

// A module, ready to run. For each call it chooses the version that suits the inputs, binds that
// version's weights and runs it. Many threads may call it at once, each with states of its own.
//
// If a version rejects its inputs, the call runs again on the last one, which decides the error.
// A call that fails leaves the states as they were.
class Model {
 public:
  // The module must have been verified.
  explicit Model(schema::Module module, const HostMemory& host = {});

  // Gives the outputs, each the caller's own, and updates the states.
  std::vector<Tensor> Run(const CallOptions& options, std::span<const Buffer> inputs);
  // The same, for a host that must allocate the outputs itself. They may have any strides.
  void Run(const CallOptions& options, std::span<const Buffer> inputs,
           std::span<const Buffer> outputs);
  // The same, for a host that allocates each output once it knows the shape.
  using Allocator = FunctionRef<Buffer(size_t index, const Tensor& result)>;
  void Run(const CallOptions& options, std::span<const Buffer> inputs, Allocator allocate);

  // For a host that is a Caller already, and whose inputs are dense and of the right types. Each
  // output is the caller's own, but for the views that the module lists. The states' next values
  // are among them. Those that are `written` also replace their inputs' elements; see states.h.
  void Run(const Context& context, Arguments inputs, Outputs outputs,
           std::span<const schema::State> written = {});
  std::span<const schema::State> states() const { return states_; }
  int outputs() const { return static_cast<int>(versions_.back().source.program.outputs()); }

  // What the model does with an input. It derives something from a weight and keeps that. Of a
  // table it only copies rows, so a write to the table during a call cannot do it harm.
  enum class Role { kWeight, kTable, kOther };
  Role RoleOf(int32_t input) const;

 private:
  // Planned when it is first needed, which for all but the first is seldom.
  struct Version {
    explicit Version(schema::Version version) : source(std::move(version)) {}

    schema::Version source;
    std::once_flag planned;
    std::optional<Executable> executable;
    std::optional<Binder> binder;
  };

  void AsCaller(const CallOptions& options, FunctionRef<void(const Context&)> call);
  std::vector<Tensor> RunOnBuffers(const Context& context, std::span<const Buffer> inputs);
  void RunSparingPadding(const Context& context, Version& version, Arguments inputs,
                         Outputs outputs, std::span<const schema::State> written);
  void RunVersion(const Context& context, Version& version, Arguments inputs, Outputs outputs,
                  std::span<const schema::State> written);

  Footprint footprint_;  // It goes last, when the weights have been freed.
  std::deque<Version> versions_;
  const std::vector<schema::Input> inputs_;
  const std::vector<int32_t> views_;
  const std::vector<schema::State> states_;
  const HostMemory host_;
  UsualDuration duration_;
  std::atomic<int> calls_until_next_proof_ = 0;  // Those compute their padding.
  std::atomic<bool> last_call_had_help_ = true;  // From other threads.
};

}  // namespace zentf::executor
