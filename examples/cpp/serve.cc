// Serves the model of examples/wide_and_deep.py through TensorFlow's C++ API.
//
//   serve FOLDER                   prints the scores, and how often our kernels ran
//   serve FOLDER CALLERS SECONDS   prints the calls per second of that many threads together
#include <zentf/c_api.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/cc/saved_model/loader.h"

namespace {

[[noreturn]] void Fail(const std::string& message) {
  std::fprintf(stderr, "serve: %s\n", message.c_str());
  std::_Exit(1);
}

void Check(const absl::Status& status) {
  if (!status.ok()) Fail(status.ToString());
}

// All that a host does for the plugin. It comes before any other use of TensorFlow.
void LoadPlugin() {
  TF_Status* status = TF_NewStatus();
  TF_LoadPluggableDeviceLibrary(zentf_library_path(), status);
  if (TF_GetCode(status) != TF_OK) Fail(TF_Message(status));
  TF_DeleteStatus(status);
}

template <typename T>
tensorflow::Tensor ReadMatrix(const std::string& path, int64_t columns) {
  std::ifstream file(path);
  const std::vector<T> values{std::istream_iterator<T>(file), {}};
  const auto count = static_cast<int64_t>(values.size());
  if (!file.eof() || count % columns != 0) Fail("cannot read the requests in " + path);
  tensorflow::Tensor matrix(tensorflow::DataTypeToEnum<T>::value, {count / columns, columns});
  std::copy(values.begin(), values.end(), static_cast<T*>(matrix.data()));
  return matrix;
}

class Model {
 public:
  explicit Model(const std::string& folder) {
    Check(tensorflow::LoadSavedModel({}, {}, folder + "/saved_model", {"serve"}, &bundle_));
    const tensorflow::SignatureDef& signature = bundle_.GetSignatures().at("serving_default");
    AddFeed<float>(signature.inputs().at("numbers"), folder + "/numbers.txt");
    AddFeed<int32_t>(signature.inputs().at("ids"), folder + "/ids.txt");
    fetches_ = {signature.outputs().at("scores").name()};
  }

  // Any number of threads may call it at once.
  tensorflow::Tensor Score() const {
    std::vector<tensorflow::Tensor> outputs;
    Check(bundle_.GetSession()->Run(feeds_, fetches_, {}, &outputs));
    return outputs[0];
  }

 private:
  template <typename T>
  void AddFeed(const tensorflow::TensorInfo& input, const std::string& path) {
    feeds_.emplace_back(input.name(), ReadMatrix<T>(path, input.tensor_shape().dim(1).size()));
  }

  tensorflow::SavedModelBundle bundle_;
  std::vector<std::pair<std::string, tensorflow::Tensor>> feeds_;
  std::vector<std::string> fetches_;
};

double CallsPerSecond(const Model& model, int callers, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::atomic<int64_t> calls = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < callers; ++i) {
    threads.emplace_back([&] {
      for (; elapsed() < seconds; ++calls) model.Score();
    });
  }
  for (std::thread& thread : threads) thread.join();
  return static_cast<double>(calls) / elapsed();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 4) Fail("usage: serve FOLDER [CALLERS SECONDS]");
  LoadPlugin();
  const Model model(argv[1]);
  const tensorflow::Tensor scores = model.Score();

  if (argc == 4) {
    const int callers = std::atoi(argv[2]);
    const double seconds = std::atof(argv[3]);
    if (callers < 1 || !(seconds > 0)) Fail("CALLERS and SECONDS must be positive");
    CallsPerSecond(model, callers, seconds / 3);  // To warm up.
    std::printf("%.1f\n", CallsPerSecond(model, callers, seconds));
    return 0;
  }
  for (int64_t i = 0; i < scores.NumElements(); ++i) {
    std::printf("%.9g\n", static_cast<const float*>(scores.data())[i]);
  }
  const auto products = static_cast<long long>(zentf_kernel_calls("_ZentfMatMul"));
  std::printf("# zentf %s ran %lld matrix products\n", zentf_version(), products);
}
