#include "tensorflow_plugin/direct_call_api.h"

#include <bit>
#include <exception>
#include <new>

#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/weight_watch.h"

using zentf::tf_ops::DirectCall, zentf::tf_ops::WeightWatch;

void* zentf_private_find(int64_t mark) { return DirectCall::Find(mark).get(); }

void zentf_private_close(int64_t mark) { DirectCall::Close(mark); }

int zentf_private_are_unchanged(const void* watch) {
  try {
    return static_cast<const WeightWatch*>(watch)->AreUnchanged() ? 1 : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

void zentf_private_end_watch(void* watch) { delete static_cast<WeightWatch*>(watch); }

int zentf_private_call(const int64_t* call, void* const* data, int64_t* results) {
  auto* direct = std::bit_cast<DirectCall*>(call[0]);
  try {
    auto tensors = direct->Run(zentf::ReadArguments(call[1], call + 3, data), call[2]);
    if (!tensors) return 1;
    zentf::WriteResults(*tensors, results);
    return 0;
  } catch (const std::bad_alloc&) {
    return direct->writes_variables() ? 2 : 1;  // Handing out the results comes after the writes.
  } catch (const std::exception&) {
    return 1;  // A run that fails has no effects, so TensorFlow can repeat it and word the error.
  }
}
