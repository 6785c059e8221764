#pragma once

#include <string>
#include <vector>

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Inputs: the condition, then tensors to show if it is false. It gives the condition, which must
// reach a result for the step to be run.
struct Assert {
  std::vector<std::string> texts;  // Before each of those tensors, and after the last.
  int64_t summarize = 3;           // How many of a tensor's elements are shown. Negative: all.
  ZENTF_FIELDS(texts, summarize)

  bool IsSound() const { return !texts.empty(); }
  Traits traits() const {
    return {std::ssize(texts), 1, Work::kGlue, Reuse::kNever, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
