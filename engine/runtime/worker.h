// The process's threads, one for each seat. A worker is offered a piece of work, which may be
// withdrawn until it accepts. So one that is busy, slow to wake, put aside by Linux or gone after a
// fork delays nobody, as it would at a barrier.
#pragma once

#include <atomic>

#include "engine/runtime/roster.h"
#include "engine/runtime/seating.h"

namespace zentf {

struct Offer {
  void (*work)(Offer&) = nullptr;  // Throws nothing.
  const Seating* seating = nullptr;
  const Hold* hold = nullptr;  // Of the caller for whom it is.
  int seat = 0;
  bool posted = false;
  bool flushes_denormals = false;  // The worker does as the thread that has posted it.
  std::atomic<bool> finished = false;
};

// If the seat has no worker yet. Should no thread be had, all offers to it will be withdrawn.
void StartWorker(const Seating& seating, int seat);

// A busy worker finds it when it is done. It is lost on one that has another offer waiting.
void Post(Offer& offer);

bool IsAccepted(const Offer& offer);

// Must follow Post, on the same thread.
void WithdrawOrAwait(Offer& offer);

// While a stand-in is expected, offers neither start nor wake the seat's own worker.
void ExpectStandIn(int seat, bool expected);

// This thread takes the offers to an expecting seat, until it is `dismissed` or there are several
// callers. The seat then expects it no longer.
void StandIn(int seat, const std::atomic<bool>& dismissed);

}  // namespace zentf
