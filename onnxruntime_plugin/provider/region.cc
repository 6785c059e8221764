#include "onnxruntime_plugin/provider/region.h"

#include <malloc.h>

#include <algorithm>

#include "engine/api/recording.h"
#include "onnxruntime_plugin/lowering/lowering.h"
#include "onnxruntime_plugin/ort/api.h"

namespace zentf::onnx {
namespace {

// They share their packed weights, so each costs little.
constexpr size_t kMostSpecialisations = 16;

void RecordSteps(const std::vector<compiler::FusedStep>& steps) {
  Json::List taken;
  for (const compiler::FusedStep& step : steps) taken.push_back(ToJson(step));
  RecordGraph(Json::Object({{"taken", taken}, {"left", Json::List()}, {"others", Json::List()}}));
}

}  // namespace

Region::Region(std::unique_ptr<Model> model, std::shared_ptr<Session> session)
    : session_(std::move(session)),
      model_(std::move(model)),
      last_feeds_(model_->graph.inputs.size()) {
  for (const Tensor& tensor : model_->tensors) {
    if (tensor.source == Tensor::Source::kConstant && tensor.dtype && tensor.is_read &&
        !IsInlined(tensor))
      initialisers_[&tensor] = session_->initialisers.Of(tensor);
  }
}

void Region::Run(ort::OrtKernelContext* context) {
  const std::vector<const Tensor*>& declared = model_->graph.inputs;
  std::vector<executor::Buffer> buffers;
  std::vector<Dims> shapes;
  buffers.reserve(declared.size() + initialisers_.size());
  shapes.reserve(declared.size());
  for (size_t i = 0; i < declared.size(); ++i) {
    const ort::OrtValue* value = nullptr;
    ort::Check(ort::KernelContext_GetInput(context, i, &value));
    const ort::TensorView view = ort::ViewOf(value);
    const std::optional<DType> dtype = ort::DTypeOf(view.element_type);
    if (!dtype)
      Reject("The input '", declared[i]->name, "' is of another type than the graph declares");
    buffers.push_back(
        {*dtype, view.shape, const_cast<void*>(view.data), {}, KeyOfFeed(i, view.data)});
    shapes.push_back(view.shape);
  }
  executor::CallOptions options = session_->threads.OptionsFor(context);
  options.deterministic = session_->options.deterministic;
  const auto run = [&](const Program& program) {
    buffers.resize(declared.size());
    buffers.insert(buffers.end(), program.weights.begin(), program.weights.end());
    program.model->Run(options, buffers, [&](size_t index, const steps::Tensor& result) {
      ort::OrtValue* output = nullptr;
      ort::Check(ort::KernelContext_GetOutput(context, index, result.shape.data(),
                                              result.shape.size(), &output));
      return executor::Buffer{result.dtype, result.shape,
                              ort::Ask(ort::GetTensorMutableData, output)};
    });
  };

  std::shared_ptr<Specialisation> own = Find(shapes);
  try {
    if (own == nullptr) own = Specialise(shapes);
    try {
      run(own->optimised);
    } catch (const InvalidArgument&) {
      std::call_once(own->has_literal,
                     [&] { own->literal = Compile(own->signature, shapes, nullptr); });
      run(own->literal);
    }
  } catch (const Refusal& refusal) {
    Reject(refusal.text);
  }
}

// An initialiser that a feed may replace is packed too, but each call checks all of it.
executor::WeightKey Region::KeyOfFeed(size_t input, const void* data) {
  if (model_->graph.inputs[input]->source != Tensor::Source::kOverridable) return {};
  const auto id = reinterpret_cast<uintptr_t>(&last_feeds_[input]);
  const void* last = last_feeds_[input].exchange(data, std::memory_order_relaxed);
  if (last != nullptr && last != data) executor::ForgetWeight(id);
  return {id, executor::WeightKey::kUnknownVersion};
}

std::shared_ptr<Region::Specialisation> Region::Find(std::span<const Dims> shapes) {
  const std::shared_lock lock(listing_);
  const auto found = std::ranges::find_if(specialisations_, [&](const auto& each) {
    return each->signature.Admits(shapes) && each->guards.HoldFor(shapes);
  });
  return found != specialisations_.end() ? *found : nullptr;
}

std::shared_ptr<Region::Specialisation> Region::Specialise(std::span<const Dims> shapes) {
  const std::scoped_lock alone(compiling_);
  if (std::shared_ptr<Specialisation> made_meanwhile = Find(shapes)) return made_meanwhile;
  Signature signature = Signature::First(model_->graph.inputs, shapes);
  for (const auto& each : specialisations_) {
    if (each->signature.HasRanksAndEmptyAxesOf(shapes)) signature = each->signature.Widened(shapes);
  }
  const auto compile = [&](const Signature& assumed) {
    auto made = std::make_shared<Specialisation>();
    made->signature = assumed;
    made->optimised = Compile(assumed, shapes, &made->guards);
    return made;
  };
  std::shared_ptr<Specialisation> made;
  try {
    made = compile(signature);
  } catch (const Refusal&) {  // A lowering needs a size that has turned out to be open.
    made = compile(Signature::Exactly(shapes));
  }
  const std::scoped_lock lock(listing_);
  if (specialisations_.size() == kMostSpecialisations) specialisations_.pop_front();
  return specialisations_.emplace_back(made);
}

Region::Program Region::Compile(const Signature& signature, std::span<const Dims> shapes,
                                SizeGuards* guards) const {
  const Graph& source = model_->graph;
  compiler::Graph graph(
      compiler::Options::FromEnvironment(session_->options.precision, guards != nullptr));
  graph.KeepSignedZeros();
  Lowering lowering(graph, guards);
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    const ir::Value input = lowering.Declare(*source.inputs[i], signature.SizesOf(i));
    if (guards != nullptr) guards->NoteInput(input, shapes[i]);
  }
  for (const Node& node : source.nodes) {
    try {
      lowering.Lower(node, graph.top());
    } catch (const Refusal& refusal) {
      throw Refusal(refusal.code, StrCat("The ", node.op, " node '", node.name,
                                         "' cannot take this call's shapes: ", refusal.text));
    }
  }
  for (const Tensor* output : source.outputs) graph.Output(lowering.ValueOf(*output));
  compiler::Compiled compiled = compiler::Compile(graph);
  if (guards != nullptr) RecordSteps(compiled.steps);

  Program program = {
      std::make_unique<executor::Model>(
          std::move(compiled.module), executor::HostMemory{.spill = session_->initialisers.disk()}),
      {}};
  malloc_trim(0);  // ONNX Runtime has freed its initialisers by now, and ours are about to be read.
  for (size_t i = source.inputs.size(); i < lowering.parameters().size(); ++i) {
    Initialiser& weight = *initialisers_.at(lowering.parameters()[i]);
    const bool is_read_by_calls =
        guards != nullptr &&
        program.model->RoleOf(static_cast<int32_t>(i)) != executor::Model::Role::kWeight;
    program.weights.push_back(is_read_by_calls ? weight.Resident() : weight.Stored());
  }
  return program;
}

}  // namespace zentf::onnx
