#include "engine/api/graph_api.h"

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "engine/api/engine.h"
#include "engine/base/settings.h"
#include "engine/microkernels/kernels.h"
#include "engine/schema/codec.h"

namespace zentf {
namespace {

using OutputList = std::vector<steps::Tensor>;

thread_local std::string graph_error;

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

void* zentf_private_compile(const char* text) {
  return zentf::NullIfItThrows([&] {
    zentf::compiler::Graph graph;
    Parse(text, graph);
    return new zentf::executor::Model(Compile(graph).module);
  });
}

void zentf_private_free_model(void* model) { delete static_cast<zentf::executor::Model*>(model); }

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
    return new OutputList(static_cast<executor::Model*>(model)->Run({.threads = threads}, buffers));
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
