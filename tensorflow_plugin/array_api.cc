#include "tensorflow_plugin/array_api.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <tuple>
#include <utility>

#include "engine/base/error.h"
#include "tensorflow_plugin/tf/python_host.h"

namespace zentf {
namespace {

using steps::Tensor;

constexpr int kMostAxes = 9;
constexpr int kResultWords = 3 + kMostAxes;

std::unique_ptr<Tensor> TakeTicket(int64_t* results, int index) {
  return std::unique_ptr<Tensor>(
      std::bit_cast<Tensor*>(std::exchange(results[index * kResultWords], 0)));
}

void FreeCapsule(void* capsule) {
  static const auto get_pointer =
      tf::PythonFunction<void*, void*, const char*>("PyCapsule_GetPointer");
  delete static_cast<Tensor*>(get_pointer(capsule, nullptr));
}

}  // namespace

std::vector<Tensor> ReadArguments(int64_t count, const int64_t* words, void* const* data) {
  std::vector<Tensor> arguments(count);
  for (Tensor& argument : arguments) {
    argument.dtype = static_cast<DType>(words[0]);
    argument.shape = {words + 2, words + 2 + words[1]};
    argument.data = *data++;
    words += 2 + words[1];
  }
  return arguments;
}

void WriteResults(std::vector<Tensor>& results, int64_t* words) {
  std::vector<std::unique_ptr<Tensor>> tickets;
  tickets.reserve(results.size());
  for (Tensor& result : results) {
    tickets.push_back(std::make_unique<Tensor>(std::move(result)));
  }
  for (std::unique_ptr<Tensor>& ticket : tickets) {
    words[1] = reinterpret_cast<intptr_t>(ticket->data);
    words[2] = ticket->rank();
    words[3] = reinterpret_cast<intptr_t>(ticket->shape.data());
    if (ticket->rank() <= kMostAxes) std::ranges::copy(ticket->shape, words + 3);
    words[0] = reinterpret_cast<intptr_t>(ticket.release());
    words += kResultWords;
  }
}

}  // namespace zentf

void zentf_private_copy(int64_t* results, int index, void* destination) {
  const auto result = zentf::TakeTicket(results, index);
  if (result->size() > 0) std::memcpy(destination, result->data, result->bytes());
}

void* zentf_private_lend(int64_t* results, int index) {
  static const auto new_capsule =
      zentf::tf::PythonFunction<void*, void*, const char*, void (*)(void*)>("PyCapsule_New");
  auto result = zentf::TakeTicket(results, index);
  void* capsule = new_capsule(result.get(), nullptr, zentf::FreeCapsule);
  if (capsule != nullptr) std::ignore = result.release();
  return capsule;
}

void zentf_private_discard(int64_t* results, int count) {
  for (int index = 0; index < count; ++index) zentf::TakeTicket(results, index);
}
