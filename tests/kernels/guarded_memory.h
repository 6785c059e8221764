// Memory between pages that fault when they are touched.
#pragma once

#include <cstddef>
#include <memory>

namespace zentf::test {

// Whole pages, enough for `bytes`, full of NaN.
struct GuardedPages {
  explicit GuardedPages(size_t bytes);

  char* begin;
  char* end;
  std::shared_ptr<void> owner;
};

// While it lives, whatever the kernels allocate (outputs, scratch and packed weights) starts as NaN
// and ends at a guard page. A write to the few bytes that alignment leaves between fails the test.
class GuardedAllocations {
 public:
  // After `allowed` allocations, one fails.
  explicit GuardedAllocations(int allowed = -1);
  ~GuardedAllocations();

  static int live();
};

}  // namespace zentf::test
