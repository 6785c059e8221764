// Runs an ONNX model with zentf's execution provider, on inputs of ones, and prints its first
// output.
//
//   c++ -std=c++17 onnx_session.cc -lonnxruntime -o onnx_session
//   ./onnx_session /path/to/libzentf.so model.onnx
//
// The model must have one input of float32. Its open sizes are taken to be 1.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: onnx_session LIBRARY MODEL");
  Ort::Env env;
  Ort::SessionOptions options;

  // These lines are all that zentf adds to a program.
  const std::string provider = "ZentfExecutionProvider";
  env.RegisterExecutionProviderLibrary(provider.c_str(), argv[1]);
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (device.EpName() == provider)
      options.AppendExecutionProvider_V2(env, {device}, Ort::KeyValuePairs());
  }

  Ort::Session session(env, argv[2], options);
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), -1, 1);
  Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(),
                                                     shape.data(), shape.size());
  std::fill_n(input.GetTensorMutableData<float>(),
              input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0F);
  const std::string input_name = session.GetInputNames().at(0),
                    output_name = session.GetOutputNames().at(0);
  const char* names[] = {input_name.c_str(), output_name.c_str()};
  const std::vector<Ort::Value> outputs = session.Run({}, &names[0], &input, 1, &names[1], 1);
  for (size_t i = 0; i < outputs[0].GetTensorTypeAndShapeInfo().GetElementCount(); ++i)
    std::printf("%.7g\n", outputs[0].GetTensorData<float>()[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
