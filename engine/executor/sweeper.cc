#include "engine/executor/sweeper.h"

#include <mutex>
#include <unordered_set>

namespace zentf::executor {
namespace {

struct Sweepers {
  std::mutex mutex;
  std::unordered_set<const Sweeper*> all;
};

Sweepers& GetSweepers() {
  static Sweepers& sweepers = *new Sweepers;  // Kernels may outlive static objects.
  return sweepers;
}

}  // namespace

Sweeper::Sweeper(std::function<void(Garbage&)> sweep) : sweep_(std::move(sweep)) {
  const std::scoped_lock lock(GetSweepers().mutex);
  GetSweepers().all.insert(this);
}

Sweeper::~Sweeper() {
  const std::scoped_lock lock(GetSweepers().mutex);
  GetSweepers().all.erase(this);
}

void Sweeper::SweepAllBut(const Sweeper* spared) {
  Garbage garbage;
  const std::scoped_lock lock(GetSweepers().mutex);
  for (const Sweeper* other : GetSweepers().all) {
    if (other != spared) other->sweep_(garbage);
  }
}

}  // namespace zentf::executor
