#include <algorithm>
#include <functional>
#include <mutex>

#include "engine/base/error.h"
#include "engine/executor/executable.h"
#include "engine/steps/list.h"

namespace zentf::executor {
namespace {

// Enough rows for a product to run at full speed, and few enough for its result to be in the cache
// when the loop reads it.
constexpr int64_t kBlockRows = 512;

class MappedItems {
 public:
  MappedItems(Executable map, Inputs inputs)
      : map_(std::move(map)), inputs_(inputs.begin(), inputs.end()), sequence_(inputs[0]) {
    Require(sequence_.rank() >= 2, "Expected a sequence, but the shape is ", sequence_.shape);
    const int64_t rows = Product(std::span(sequence_.shape).subspan(1, sequence_.rank() - 2));
    const int64_t blocks = CeilDiv(count(), CeilDiv(kBlockRows, std::max<int64_t>(rows, 1)));
    block_items_ = CeilDiv(count(), std::max<int64_t>(blocks, 1));
  }

  int64_t count() const { return sequence_.shape[0]; }

  steps::ItemBlock BlockWith(const Context& context, int64_t index, int64_t reads) {
    const std::scoped_lock lock(mutex_);  // Two loops that run side by side may share a list.
    reads_ += reads;
    if (index < held_.begin || index >= held_.end) MapBlockWith(context, index);
    return {held_, block_};
  }

 private:
  void MapBlockWith(const Context& context, int64_t index) {
    // A loop that jumps about would waste most of each block.
    if (mapped_ > 2 * (reads_ + block_items_)) block_items_ = 1;
    const int64_t first = index - index % block_items_;
    const Range items = {first, std::min(count(), first + block_items_)};
    inputs_[0] = sequence_.Rows(items);
    held_ = {};
    block_ = {};
    map_.Run(context, Binding(), inputs_, {&block_, 1});
    Require(block_.rank() >= 1 && block_.shape[0] == items.size(),
            "The items of a list were mixed");
    held_ = items;
    mapped_ += items.size();
  }

  const Executable map_;
  std::vector<Tensor> inputs_;
  const Tensor sequence_;
  int64_t block_items_;
  std::mutex mutex_;
  Range held_;
  Tensor block_;
  int64_t reads_ = 0;
  int64_t mapped_ = 0;
};

}  // namespace

Operator Make(const schema::MappedList& list) {
  return [map = Executable(list.map)](const Context& /*context*/, Inputs inputs, Outputs outputs) {
    const auto items = std::make_shared<MappedItems>(map, inputs);
    outputs[0] = steps::LazyList(items->count(), std::bind_front(&MappedItems::BlockWith, items));
  };
}

}  // namespace zentf::executor
