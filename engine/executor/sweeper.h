#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace zentf::executor {

// A member of each object that keeps weights between calls. Such an object notices an update only
// when it is called, and a function has many traces that may never be called again. So whichever
// is about to keep new weights has all the others drop their outdated ones first.
class Sweeper {
 public:
  // It is freed after the sweep, because freeing a tensor may run the host's code.
  using Garbage = std::vector<std::shared_ptr<const void>>;

  // `sweep` moves what is outdated to the garbage. Any thread may run it for as long as this object
  // lives, and it must not wait for a lock.
  explicit Sweeper(std::function<void(Garbage&)> sweep);
  ~Sweeper();
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;

  void SweepOthers() const { SweepAllBut(this); }
  static void SweepAll() { SweepAllBut(nullptr); }

 private:
  static void SweepAllBut(const Sweeper* spared);

  const std::function<void(Garbage&)> sweep_;
};

}  // namespace zentf::executor
