#include "tensorflow_plugin/python_api.h"

#include <algorithm>
#include <string>

#include "engine/api/recording.h"
#include "engine/api/rehearsal.h"
#include "engine/base/settings.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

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
