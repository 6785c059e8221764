// How many threads our kernels may use, given TensorFlow's intra-op pool.
#pragma once

#include "engine/runtime/cpu_budget.h"
#include "tensorflow_plugin/tf/api.h"

namespace zentf::tf_ops {

// TensorFlow may limit each call differently, so a kernel asks every time. 0 if unknown.
int IntraOpThreadsOf(const tf::TF_OpKernelContext* context);

// Those of the last kernel to ask.
int LatestIntraOpThreads();

Budget ThreadBudget(int intra_op_threads = LatestIntraOpThreads());

// The same for a call. ZENTF_LOG=info hears of it whenever it changes.
int ThreadsForCall(int intra_op_threads);

}  // namespace zentf::tf_ops
