#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "engine/executor/binder.h"
#include "engine/runtime/turns.h"
#include "engine/schema/region.h"

namespace zentf::executor {

// Chooses the version that suits a call's inputs, binds its weights and runs it.
class Region {
 public:
  // The region must have been verified.
  explicit Region(schema::Region region, const Lender& lender = {});

  int outputs() const { return static_cast<int>(versions_.back().source.program.outputs()); }

  // What the region does with an input. It derives something from a weight and keeps that. Of a
  // table it only copies rows, so a write to the table during a call cannot do it harm.
  enum class Role { kWeight, kTable, kOther };
  Role RoleOf(int32_t input) const;

  // Each output is the caller's own, but for those that the region lists as views of an input.
  // Many threads may call it at once.
  void Run(const Context& context, std::span<const Tensor> inputs, Outputs outputs);

 private:
  // Planned when it is first needed, which for all but the first is seldom.
  struct Version {
    explicit Version(schema::Version version) : source(std::move(version)) {}

    schema::Version source;
    std::once_flag planned;
    std::optional<Executable> executable;
    std::optional<Binder> binder;
  };

  void RunVersion(const Context& context, Version& version, std::span<const Tensor> inputs,
                  Outputs outputs);

  std::deque<Version> versions_;
  const std::vector<int32_t> views_;
  const Lender lender_;
  UsualDuration duration_;
};

}  // namespace zentf::executor
