#include "engine/api/graph_api.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/api/engine.h"
#include "engine/base/settings.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/cpu_budget.h"
#include "engine/runtime/float_mode.h"
#include "engine/schema/codec.h"

namespace zentf {
namespace {

using OutputList = std::vector<steps::Tensor>;

thread_local std::string graph_error;

struct CompiledModel {
  explicit CompiledModel(compiler::Compiled compiled)
      : inputs(compiled.module.inputs.size()),
        can_split_batch(!compiled.module.versions[0].program.batching.inputs.empty()),
        steps(std::move(compiled.steps)),
        model(std::move(compiled.module)) {
    for (int32_t input = 0; std::cmp_less(input, inputs); ++input) {
      if (model.RoleOf(input) == executor::Model::Role::kWeight) cached.push_back(input);
    }
  }

  size_t inputs;
  bool can_split_batch;
  std::vector<compiler::FusedStep> steps;
  executor::Model model;
  std::vector<int32_t> cached;
};

std::vector<executor::Buffer> BuffersOf(const int64_t* layouts, void* const* addresses,
                                        size_t count) {
  std::vector<executor::Buffer> buffers;
  buffers.reserve(count);
  for (const int64_t* words = layouts; buffers.size() < count; words += 2 + 2 * words[1]) {
    const int64_t *sizes = words + 2, *strides = sizes + words[1];
    buffers.push_back({static_cast<DType>(words[0]),
                       {sizes, strides},
                       addresses[buffers.size()],
                       {strides, strides + words[1]}});
    // As in a PyTorch tensor whose storage has been freed, or which stands for zeros.
    if (!addresses[buffers.size() - 1] && std::find(sizes, strides, 0) == strides)
      throw InvalidArgument("A tensor has elements, but no memory");
  }
  return buffers;
}

void RunInto(CompiledModel& compiled, const executor::CallOptions& options, const int64_t* layouts,
             void* const* addresses, const uint64_t* keys, float* known_magnitudes) {
  const std::span states = compiled.model.states();
  std::vector buffers =
      BuffersOf(layouts, addresses, compiled.inputs + compiled.model.outputs() - states.size());
  for (size_t i = 0; i < compiled.cached.size(); ++i)
    buffers[compiled.cached[i]].key = {keys[2 * i], keys[2 * i + 1]};
  std::vector<std::optional<float>> magnitudes(states.size());
  for (size_t i = 0; i < states.size(); ++i) {
    if (known_magnitudes[i] >= 0) magnitudes[i] = known_magnitudes[i];
    buffers[states[i].input].magnitude = &magnitudes[i];
  }
  compiled.model.Run(options, std::span(buffers).first(compiled.inputs),
                     std::span(buffers).subspan(compiled.inputs));
  for (size_t i = 0; i < states.size(); ++i) known_magnitudes[i] = magnitudes[i].value_or(-1);
}

void* NullIfItThrows(FunctionRef<void*()> work) {
  try {
    return work();
  } catch (const std::exception& error) {
    graph_error = error.what();
    return nullptr;
  }
}

void OnEachThread(int threads, FunctionRef<void(int64_t)> task) {
  const Caller caller(threads);
  const Team team = caller.context().TeamFor(kUnboundedCycles);
  caller.context().Run(team.Estimate(team.threads(), threads, kUnboundedCycles), task);
}

}  // namespace
}  // namespace zentf

const char* zentf_private_graph_error() { return zentf::graph_error.c_str(); }

void* zentf_private_compile(const char* text, const char* weights, const char* activations,
                            bool calibrated) {
  using namespace zentf;
  return NullIfItThrows([&] {
    Precision precision = GetSettings().precision;
    precision.Set(weights, activations);
    precision.calibrated = calibrated;
    compiler::Graph graph(compiler::Options::FromEnvironment(precision, true));
    graph.KeepSignedZeros();
    Parse(text, graph);
    return new CompiledModel(Compile(graph));
  });
}

const char* zentf_private_describe_model(const void* model) {
  using namespace zentf;
  const auto& compiled = *static_cast<const CompiledModel*>(model);
  Json::List taken;
  for (const compiler::FusedStep& step : compiled.steps) taken.push_back(ToJson(step));
  const Json::List cached(compiled.cached.begin(), compiled.cached.end());
  thread_local std::string json;
  json = Json::Object(
             {{"taken", taken}, {"cached", cached}, {"can_split_batch", compiled.can_split_batch}})
             .Text();
  return json.c_str();
}

void zentf_private_free_model(void* model) { delete static_cast<zentf::CompiledModel*>(model); }

void* zentf_private_run_model(void* model, const zentf_private_buffer* inputs, int count,
                              int threads) {
  using namespace zentf;
  return NullIfItThrows([&] {
    Require(threads > 0, "threads must be positive");
    std::vector<executor::Buffer> buffers;
    for (const zentf_private_buffer& input : std::span(inputs, count)) {
      buffers.push_back({static_cast<DType>(input.dtype),
                         {input.shape, input.shape + input.rank},
                         input.data,
                         {input.strides, input.strides + input.rank},
                         {input.id, input.version}});
    }
    return new OutputList(
        static_cast<CompiledModel*>(model)->model.Run({.threads = threads}, buffers));
  });
}

bool zentf_private_output(const void* outputs, int index, zentf_private_buffer* output) {
  const auto& tensors = *static_cast<const zentf::OutputList*>(outputs);
  if (index >= std::ssize(tensors)) return false;
  const zentf::steps::Tensor& each = tensors[index];
  *output = {static_cast<int32_t>(each.dtype), each.rank(), each.shape.data(), {}, each.data, 0, 0};
  return true;
}

void zentf_private_free_outputs(void* outputs) { delete static_cast<zentf::OutputList*>(outputs); }

int zentf_private_run_into(void* model, const int64_t* layouts, void* const* addresses,
                           const uint64_t* keys, float* magnitudes, void* parallel_for, int threads,
                           bool deterministic) {
  using namespace zentf;
  // The affinity mask is no limit here. OpenMP may have bound each of its threads to one CPU.
  const int most = std::min(ProcessLimits().quota.value_or(kMaxThreads), kMaxThreads);
  const executor::CallOptions options = {
      .threads = std::clamp(threads, 1, most),
      .deterministic = deterministic,
      .flush_denormals = DenormalMode::Flushes(),
      .host_threads = reinterpret_cast<ParallelFor*>(parallel_for)};
  try {
    RunInto(*static_cast<CompiledModel*>(model), options, layouts, addresses, keys, magnitudes);
    return 0;
  } catch (const InvalidArgument& error) {
    graph_error = error.what();
    return 1;
  } catch (const std::bad_alloc&) {
    return 2;
  } catch (const std::exception& error) {
    graph_error = error.what();
    return 3;
  }
}

bool zentf_private_kernels_are_wanted() { return zentf::KernelsAreWanted(); }

void zentf_private_forget_weight(uint64_t id) { zentf::executor::ForgetWeight(id); }

const char* zentf_private_schema() { return zentf::schema::Description().c_str(); }

const char* zentf_private_header(int* length) {
  *length = static_cast<int>(zentf::schema::Header().size());
  return zentf::schema::Header().data();
}

double zentf_private_multiply_add(int64_t rounds, int threads) {
  using namespace zentf;
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  const Scheme scheme = GetSettings().precision.AskedScheme();
  const auto& integers =
      scheme.weights == WeightFormat::kInt4 ? kernels.integers.nibbles : kernels.integers.bytes;
  const auto peak = scheme.rotated ? integers.peak : kernels.probe.multiply_add_peak;
  std::atomic<double> operations = 0;
  OnEachThread(threads, [&](int64_t) { operations += peak(rounds); });
  return operations;
}

void zentf_private_read(const float* values, int64_t count, int threads) {
  zentf::OnEachThread(threads, [&](int64_t part) {
    const zentf::Range share = zentf::EvenShare(count, threads, part);
    zentf::microkernels::ActiveKernels().probe.read(values + share.begin, share.size());
  });
}
