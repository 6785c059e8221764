// The module _zentf: the engine on NumPy arrays, for tests and benchmarks. It calls the installed
// libzentf.so, so that a process has one set of worker threads, and it needs no TensorFlow.
#include <dlfcn.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/api/graph_api.h"
#include "engine/base/dtype.h"

namespace zentf {
namespace {

namespace py = pybind11;
using namespace py::literals;

void* library = nullptr;

#define ZENTF_CALL(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

constexpr std::pair<DType, const char*> kNumPyNames[] = {
    {DType::kFloat, "float32"}, {DType::kHalf, "float16"}, {DType::kInt32, "int32"},
    {DType::kInt64, "int64"},   {DType::kInt8, "int8"},    {DType::kUInt8, "uint8"},
    {DType::kBool, "bool"}};

DType DTypeOf(const py::array& array) {
  for (const auto& [dtype, name] : kNumPyNames) {
    if (array.dtype().equal(py::dtype(name))) return dtype;
  }
  throw py::type_error("the engine has no type " + py::str(array.dtype()).cast<std::string>());
}

py::array ArrayOf(const zentf_private_buffer& output, const py::capsule& owner) {
  const std::vector shape(output.shape, output.shape + output.rank);
  for (const auto& [dtype, name] : kNumPyNames) {
    if (dtype == static_cast<DType>(output.dtype))
      return {py::dtype(name), shape, output.data, owner};
  }
  throw py::type_error("NumPy has no type for an output");
}

void* Checked(void* result) {
  if (result == nullptr) throw py::value_error(ZENTF_CALL(zentf_private_graph_error)());
  return result;
}

class Model {
 public:
  explicit Model(const std::string& text)
      : model_(Checked(ZENTF_CALL(zentf_private_compile)(text.c_str(), "", "", false)),
               ZENTF_CALL(zentf_private_free_model)) {}

  // An input's place is its id, so a weight's `version` must change if another array takes it.
  std::vector<py::array> Run(const py::args& args, int threads,
                             std::optional<uint64_t> version) const {
    const auto arrays = args.cast<std::vector<py::array>>();
    std::vector<std::vector<int64_t>> strides;
    std::vector<zentf_private_buffer> inputs;
    for (const py::array& array : arrays) {
      std::vector<int64_t>& own =
          strides.emplace_back(array.strides(), array.strides() + array.ndim());
      for (int64_t& stride : own) {
        if (stride % array.itemsize() != 0) throw py::value_error("an array is not aligned");
        stride /= array.itemsize();
      }
      inputs.push_back({static_cast<int32_t>(DTypeOf(array)), static_cast<int32_t>(array.ndim()),
                        array.shape(), own.data(), const_cast<void*>(array.data()),
                        first_id_ + inputs.size(), version.value_or(UINT64_MAX)});
    }
    void* outputs = nullptr;
    {
      static const auto run = ZENTF_CALL(zentf_private_run_model);
      const py::gil_scoped_release unlocked;
      outputs = run(model_.get(), inputs.data(), static_cast<int>(inputs.size()), threads);
    }
    static const auto free_outputs = ZENTF_CALL(zentf_private_free_outputs);
    static const auto output_at = ZENTF_CALL(zentf_private_output);
    const py::capsule owner(Checked(outputs), free_outputs);
    std::vector<py::array> results;
    for (zentf_private_buffer output;
         output_at(outputs, static_cast<int>(results.size()), &output);)
      results.push_back(ArrayOf(output, owner));
    return results;
  }

 private:
  static inline uint64_t models_ = 0;

  const std::unique_ptr<void, void (*)(void*)> model_;
  const uint64_t first_id_ = ++models_ << 32;
};

}  // namespace

PYBIND11_MODULE(_zentf, module) {
  const auto path = py::module_::import("zentf").attr("library_path")().cast<std::string>();
  library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) throw py::import_error(dlerror());

  py::class_<Model>(module, "Model", "A graph in the text of engine/compiler/parse.h, compiled.")
      .def(py::init<const std::string&>())
      .def("__call__", &Model::Run, "Without a version, each call compares the weights.",
           "threads"_a = 1, "version"_a = py::none());
  module.def("schema", ZENTF_CALL(zentf_private_schema), "The fields and enums of a module.");
  module.def(
      "header",
      [] {
        int length = 0;
        const char* bytes = ZENTF_CALL(zentf_private_header)(&length);
        return py::bytes(bytes, length);
      },
      "How an encoded module starts.");
  module.def("multiply_add", ZENTF_CALL(zentf_private_multiply_add),
             "Keep the multipliers full, in the precision that is set.", "rounds"_a,
             "threads"_a = 1);
  module.def(
      "read",
      [](const py::array_t<float, py::array::c_style>& values, int threads) {
        ZENTF_CALL(zentf_private_read)(values.data(), values.size(), threads);
      },
      "Read an array as fast as possible.", "values"_a, "threads"_a = 1);
}

}  // namespace zentf
