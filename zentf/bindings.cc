// The module _zentf: the kernels on NumPy arrays, for tests and benchmarks. It has its own copy of
// the kernels, and needs no TensorFlow.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/settings.h"
#include "engine/executor/region.h"
#include "engine/executor/trace.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"
#include "engine/schema/codec.h"
#include "engine/schema/verify.h"

namespace zentf {
namespace {

namespace py = pybind11;
using namespace py::literals;

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;

steps::Tensor Borrow(const Floats& array) {
  steps::Tensor tensor;
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) tensor.shape.push_back(array.shape(axis));
  tensor.data = const_cast<float*>(array.data());
  return tensor;
}

// Weights are cached by their address, so they must not be memory that Python can write to.
steps::Tensor CopyOf(const Floats& array) {
  steps::Tensor tensor = steps::Tensor::Allocate(Context(), DType::kFloat, Borrow(array).shape);
  if (tensor.bytes() > 0) std::memcpy(tensor.data, array.data(), tensor.bytes());
  tensor.ours = false;
  return tensor;
}

Floats ToArray(const steps::Tensor& tensor) {
  const py::capsule owner(new steps::Tensor(tensor),
                          [](void* kept) { delete static_cast<steps::Tensor*>(kept); });
  return Floats(std::vector<py::ssize_t>(tensor.shape.begin(), tensor.shape.end()),
                tensor.as<float>(), owner);
}

// One operation. If it is given weights, they are its last input and are packed once.
class Kernel {
 public:
  Kernel(const schema::Operation& operation, int operands, const std::optional<Floats>& weights)
      : operands_(operands),
        region_(std::make_unique<executor::Region>(
            RegionFor(operation, operands, weights.has_value()))) {
    if (weights) weights_ = CopyOf(*weights);
  }

  Floats Run(const py::args& args, int threads) const {
    const auto arrays = args.cast<std::vector<Floats>>();
    const int expected = operands_ - (weights_ ? 1 : 0);
    Require(std::ssize(arrays) == expected, "expected ", expected, " arrays, not ", arrays.size());
    Require(threads > 0, "threads must be positive");
    std::vector<steps::Tensor> inputs(arrays.size());
    std::transform(arrays.begin(), arrays.end(), inputs.begin(), Borrow);
    if (weights_) inputs.push_back(*weights_);
    steps::Tensor output;
    {
      const py::gil_scoped_release unlocked;
      region_->Run(Caller(threads).context(), inputs, {&output, 1});
    }
    return ToArray(output);
  }

 private:
  static schema::Region RegionFor(const schema::Operation& operation, int operands,
                                  bool has_weights) {
    schema::Program program{.inputs = operands, .steps = {}, .results = {}};
    std::vector<int32_t> values(operands);
    std::iota(values.begin(), values.end(), 0);
    if (has_weights) {
      const schema::Weights mark{{.inputs = 1, .steps = {}, .results = {0}}};
      program.steps.push_back({"weights", mark, {values.back()}});
      values.back() = operands;
    }
    program.results = {operands + static_cast<int32_t>(program.steps.size())};
    program.steps.push_back({"kernel", operation, values});
    schema::Verify(program);
    return {{{{}, program}}};
  }

  int operands_;
  std::unique_ptr<executor::Region> region_;
  std::optional<steps::Tensor> weights_;
};

schema::Window WindowOf(int64_t stride, bool same) {
  Require(stride > 0, "the stride must be positive");
  return {.strides = {stride, stride}, .same = same};
}

void DefineKernels(py::module_& module) {
  py::class_<Kernel>(module, "Kernel").def("__call__", &Kernel::Run, "threads"_a = 1);
  module.def(
      "matmul",
      [](const std::optional<Floats>& weights, bool transpose_a, bool transpose_b) {
        schema::MatMul matmul;
        matmul.transpose_a = transpose_a;
        matmul.transpose_b = transpose_b;
        const Precision& precision = GetSettings().precision;
        matmul.weights = precision.weights;
        matmul.bfloat16 = precision.bfloat16;
        matmul.integers = precision.integers;
        return Kernel(matmul, 2, weights);
      },
      "weights"_a = py::none(), "transpose_a"_a = false, "transpose_b"_a = false);
  module.def(
      "conv",
      [](const std::optional<Floats>& weights, int64_t stride, bool same, bool depthwise) {
        schema::Conv conv;
        conv.window = WindowOf(stride, same);
        if (depthwise) conv.kind = schema::Conv::Kind::kDepthwise;
        return Kernel(conv, 2, weights);
      },
      "weights"_a = py::none(), "stride"_a = 1, "same"_a = true, "depthwise"_a = false);
  module.def(
      "pool",
      [](int64_t size, int64_t stride, bool same, bool average) {
        Require(size > 0, "the size must be positive");
        return Kernel(schema::Pool{average, {size, size}, WindowOf(stride, same), {}}, 1, {});
      },
      "size"_a, "stride"_a = 1, "same"_a = true, "average"_a = false);
  module.def("softmax", [] { return Kernel(schema::Softmax{}, 1, {}); });
}

void OnEachThread(int threads, FunctionRef<void(int64_t)> task) {
  const Caller caller(threads);
  const Team team = caller.context().TeamFor(kUnboundedCycles);
  caller.context().Run(team.Estimate(team.threads(), threads, kUnboundedCycles), task);
}

// Returns the floating-point operations done.
double MultiplyAdd(int64_t rounds, int threads) {
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  const Scheme scheme = GetSettings().precision.AskedScheme();
  const auto& integers =
      scheme.weights == WeightFormat::kInt4 ? kernels.integers.nibbles : kernels.integers.bytes;
  const auto peak = scheme.rotated ? integers.peak : kernels.probe.multiply_add_peak;
  std::atomic<double> operations = 0;
  OnEachThread(threads, [&](int64_t) { operations += peak(rounds); });
  return operations;
}

void Read(const Floats& values, int threads) {
  OnEachThread(threads, [&](int64_t part) {
    const Range share = EvenShare(values.size(), threads, part);
    microkernels::ActiveKernels().probe.read(values.data() + share.begin, share.size());
  });
}

std::map<std::string, uint64_t> KernelCalls() {
  std::map<std::string, uint64_t> calls;
  for (size_t op = 0; op < executor::OpNames().size(); ++op)
    calls[executor::OpNames()[op]] = executor::CallsOf(op);
  return calls;
}

}  // namespace

PYBIND11_MODULE(_zentf, module) {
  DefineKernels(module);
  module.def("isa", [] { return NameOf(ActiveIsa()); });
  module.def("schema", schema::Description, "The fields and enums of an encoded region.");
  module.def("header", [] { return py::bytes(schema::Header()); }, "How an encoded region starts.");
  module.def("kernel_calls", KernelCalls, "How often each op has run through this module.");
  module.def("multiply_add", MultiplyAdd,
             "Keep the multipliers full, in the precision that is set.", "rounds"_a,
             "threads"_a = 1);
  module.def("read", Read, "Read an array as fast as possible.", "values"_a, "threads"_a = 1);
}

}  // namespace zentf
