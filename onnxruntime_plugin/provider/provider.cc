#include "onnxruntime_plugin/provider/provider.h"

#include <algorithm>
#include <span>

#include "engine/api/recording.h"
#include "engine/base/log.h"
#include "engine/base/settings.h"
#include "onnxruntime_plugin/graph/read.h"
#include "onnxruntime_plugin/lowering/lowering.h"
#include "onnxruntime_plugin/ort/api.h"
#include "onnxruntime_plugin/provider/partition.h"
#include "onnxruntime_plugin/provider/region.h"
#include "onnxruntime_plugin/provider/report.h"

namespace zentf::onnx {
namespace {

using namespace ort;

// Earlier ones give the same name to the first fused node of each graph, and then fail to load.
constexpr Release kReleaseThatNamesFusedNodesApart = {1, 24, 4};

class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(std::unique_ptr<Model> model, std::shared_ptr<Session> session)
      : region_(std::move(model), std::move(session)) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return StatusOf([&] { static_cast<FusedNode*>(self)->region_.Run(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

 private:
  Region region_;
};

std::string NameOfMainGraph(const OrtGraph* graph) {
  const std::unique_ptr<OrtModelMetadata, void (*)(OrtModelMetadata*)> metadata(
      Ask(Graph_GetModelMetadata, graph), ReleaseModelMetadata);
  OrtAllocator* allocator = nullptr;
  Check(GetAllocatorWithDefaultOptions(&allocator));
  char* allocated = nullptr;
  Check(ModelMetadataGetGraphName(metadata.get(), allocator, &allocated));
  std::string name = allocated;
  Check(AllocatorFree(allocator, allocated));
  return name;
}

}  // namespace

Provider::Provider(const ProviderOptions& options) : session_(std::make_shared<Session>(options)) {
  GetName = [](const OrtEp*) -> const char* { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
    return StatusOf([&] { static_cast<Provider*>(self)->Claim(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) {
    return StatusOf([&] {
      static_cast<Provider*>(self)->has_compiled_ = true;
      std::vector<std::unique_ptr<FusedNode>> nodes;
      nodes.reserve(count);
      for (size_t i = 0; i < count; ++i)
        nodes.push_back(std::make_unique<FusedNode>(ReadFused(graphs[i], fused[i]),
                                                    static_cast<Provider*>(self)->session_));
      for (size_t i = 0; i < count; ++i) compiled[i] = nodes[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) {
    for (OrtNodeComputeInfo* each : std::span(compiled, count))
      delete static_cast<FusedNode*>(each);
  };
}

bool Provider::MayClaimIn(const OrtGraph* handle, const Graph& graph) const {
  // The earlier releases do not tell a subgraph's parent either, so it is told from the main graph
  // by its name.
  if (release < kReleaseThatNamesFusedNodesApart)
    return !has_compiled_ && NameOfMainGraph(handle) == Ask(Graph_GetName, handle);
  const OrtNode* parent = Ask(Graph_GetParentNode, handle);
  const std::string_view owner = parent != nullptr ? Ask(Node_GetOperatorType, parent) : "";
  // A body is offered before its loop. Taking a part of it would keep us from taking the loop as a
  // whole, which gains far more.
  if (owner == "Loop") return !std::ranges::all_of(graph.nodes, IsKnownOp, &Node::op);
  // Other owners are functions, which ONNX Runtime cannot inline with a fused node in them.
  return owner.empty() || owner == "If" || owner == "Scan";
}

void Provider::Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
  if (!KernelsAreWanted()) {
    return Log(LogLevel::kWarning,
               "standing down: this CPU lacks AVX2 or FMA, so ONNX Runtime's own kernels are "
               "faster; ZENTF_ISA=portable uses ours regardless");
  }
  const std::unique_ptr<Model> model = Read(graph);
  if (!MayClaimIn(graph, model->graph)) return;
  const ProviderOptions& options = session_->options;
  const Partition partition = Divide(
      model->graph, compiler::Options::FromEnvironment(options.precision, true), options.takes_all);
  RecordGraph(ReportOnRest(model->graph, partition));
  Log(LogLevel::kInfo, Summary(model->graph, partition));
  const OrtNodeFusionOptions fusion = {.drop_constant_initializers = true};
  for (const std::vector<const Node*>& region : partition.regions) {
    std::vector<const OrtNode*> handles(region.size());
    std::ranges::transform(region, handles.begin(), &Node::handle);
    Check(EpGraphSupportInfo_AddNodesToFuse(claims, handles.data(), handles.size(), &fusion));
  }
}

}  // namespace zentf::onnx
