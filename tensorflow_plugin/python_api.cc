#include "tensorflow_plugin/python_api.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <exception>
#include <memory>
#include <vector>

#include "tensorflow_plugin/base/settings.h"
#include "tensorflow_plugin/recording.h"
#include "tensorflow_plugin/rehearsal.h"
#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

namespace {

using zentf::steps::Tensor;
using zentf::tf_ops::DirectCall;

constexpr int kMostAxes = 9;
constexpr int kResultWords = 3 + kMostAxes;

std::vector<Tensor> ReadArguments(int64_t count, const int64_t* words, void* const* data) {
  std::vector<Tensor> arguments(count);
  for (Tensor& argument : arguments) {
    argument.dtype = static_cast<zentf::DType>(words[0]);
    argument.shape = {words + 2, words + 2 + words[1]};
    argument.data = *data++;
    words += 2 + words[1];
  }
  return arguments;
}

void WriteResults(std::vector<Tensor>& results, int64_t* words) {
  std::vector<std::unique_ptr<Tensor>> tickets;
  tickets.reserve(results.size());
  for (Tensor& result : results) tickets.push_back(std::make_unique<Tensor>(std::move(result)));
  for (std::unique_ptr<Tensor>& ticket : tickets) {
    words[1] = reinterpret_cast<intptr_t>(ticket->data);
    words[2] = ticket->rank();
    std::copy(ticket->shape.begin(), ticket->shape.end(), words + 3);
    words[0] = reinterpret_cast<intptr_t>(ticket.release());
    words += kResultWords;
  }
}

}  // namespace

void* zentf_private_find(int64_t mark) { return DirectCall::Find(mark).get(); }

int zentf_private_call(const int64_t* call, void* const* data, int64_t* results) {
  try {
    auto* direct = std::bit_cast<DirectCall*>(call[0]);
    auto tensors = direct->Run(ReadArguments(call[1], call + 3, data));
    const auto fits = [](const Tensor& result) { return result.rank() <= kMostAxes; };
    if (!tensors || std::ssize(*tensors) != call[2] ||
        !std::all_of(tensors->begin(), tensors->end(), fits)) {
      return 0;
    }
    WriteResults(*tensors, results);
    return 1;
  } catch (const std::exception&) {
    return 0;  // A region has no effects, so TensorFlow can run it again and word the error.
  }
}

void zentf_private_release(void* ticket, void* destination) {
  const std::unique_ptr<Tensor> result(static_cast<Tensor*>(ticket));
  if (destination != nullptr && result->size() > 0)
    std::memcpy(destination, result->data, result->bytes());
}

void zentf_private_close(int64_t mark) { DirectCall::Close(mark); }

const char* zentf_private_budget_source() { return zentf::tf_ops::ThreadBudget().source; }

const char* zentf_private_weights() {
  return NameOf(zentf::GetSettings().precision.weights).data();
}

const char* zentf_private_activations() {
  return zentf::GetSettings().precision.ActivationsName().data();
}

int zentf_private_cpus(int* cpus) {
  const int count =
      std::min(zentf::BudgetFor(zentf::ProcessLimits(), {0, true}).threads, zentf::kMaxThreads);
  std::copy_n(zentf::ProcessTopology().CpusInOrder().begin(), count, cpus);
  return count;
}

void zentf_private_rehearse(int sockets, int clusters, int cores) {
  if (sockets == 0) return StartRehearsal(zentf::Seating::Here(zentf_thread_budget()));
  const zentf::Topology topology = zentf::UniformTopology(sockets, clusters, cores);
  StartRehearsal(zentf::Seating(topology, topology.cpus()));
}

const char* zentf_private_forecast() {
  thread_local std::string json;
  json = zentf::EndRehearsalAsJson();
  return json.c_str();
}

const char* zentf_private_recent_graphs() {
  thread_local std::string json;
  json = zentf::RecentGraphs();
  return json.c_str();
}
