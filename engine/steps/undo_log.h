#pragma once

#include <utility>
#include <vector>

#include "engine/steps/copy.h"

namespace zentf::steps {

// The elements that a run has overwritten in its caller's memory. Unless it is committed, it puts
// them back when it goes, so a call that fails changes nothing. For one thread at a time.
class UndoLog {
 public:
  UndoLog() = default;
  UndoLog(const UndoLog&) = delete;
  UndoLog& operator=(const UndoLog&) = delete;
  ~UndoLog() {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
      Copy(Context(), entry->old, Selection::All(entry->place.shape), entry->target, entry->place);
  }

  void Save(const Context& context, const Tensor& target, const Selection& place) {
    Tensor old = Tensor::Allocate(context, target.dtype, place.shape);
    Copy(context, target, place, old, Selection::All(place.shape));
    entries_.push_back({target.Borrowed(), place, std::move(old)});
  }

  void Commit() { entries_.clear(); }

 private:
  struct Entry {
    Tensor target;
    Selection place;
    Tensor old;
  };

  std::vector<Entry> entries_;
};

}  // namespace zentf::steps
