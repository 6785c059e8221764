// What every operation declares about itself.
#pragma once

#include <cstdint>

namespace zentf::schema {

// How many inputs or outputs.
struct Count {
  Count(int64_t exactly) : least(exactly), most(exactly) {}  // NOLINT(google-explicit-constructor)

  static Count AtLeast(int64_t least) {
    Count count = least;
    count.most = INT32_MAX;
    return count;
  }

  bool Admits(int64_t count) const { return count >= least && count <= most; }

  int64_t least, most;
};

enum class Work : uint8_t {
  kGlue,        // Moves elements or counts.
  kArithmetic,  // A model's, but too cheap to be worth a region by itself.
  kLayer,
};

// How often it may run, other than as often as the program says.
enum class Reuse : uint8_t {
  kNever,        // It has effects, or gives another result each time.
  kInCall,       // Equal nodes may be merged, and it may leave a loop.
  kAcrossCalls,  // Its result may be cached too, if it reads only weights.
};

// What makes it reject its inputs.
enum class Fails : uint8_t {
  kOnShapes,
  kOnValues,  // As with an index. It stays in its loop, whose condition may be what guards it.
};

inline constexpr int kPacksNothing = -1;

// There are no defaults, so that nothing is assumed of a new operation.
struct Traits {
  Traits(Count inputs, Count outputs, Work work, Reuse reuse, Fails fails, int packed_input)
      : inputs(inputs),
        outputs(outputs),
        work(work),
        reuse(reuse),
        fails(fails),
        packed_input(packed_input) {}

  Count inputs;
  Count outputs;
  Work work;
  Reuse reuse;
  Fails fails;
  int packed_input;  // The one that it multiplies by, and keeps packed if it is a weight.
};

// Of operations that run as one and share their first input.
template <typename Members>
int64_t InputsOfAll(const Members& members) {
  int64_t inputs = 1;
  for (const auto& member : members) inputs += member.traits().inputs.least - 1;
  return inputs;
}

}  // namespace zentf::schema
