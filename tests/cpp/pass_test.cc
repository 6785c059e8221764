// The graph pass without TensorFlow, on graphs that TensorFlow would not readily make here.
#include <gtest/gtest.h>
#include <pthread.h>

#include "engine/base/function_ref.h"
#include "engine/schema/codec.h"
#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tensorflow_plugin/region_op/region_op.h"
#include "tests/cpp/graph_maker.h"
#include "tests/cpp/soundness.h"

namespace zentf::test {
namespace {

using namespace std::string_literals;
using Names = GraphMaker::Names;

// The graph as TensorFlow would go on with it.
std::string Rewritten(const GraphMaker& maker) {
  const pass::Result result = pass::Optimize(maker.Request());
  if (result.graph) RequireSound(maker.Request(), *result.graph);
  return result.graph.value_or(maker.graph.str());
}

// Each node that computes, as its op or as the steps of its region, and its kind of device.
Names Computations(const std::string& message) {
  const graphdef::StockGraph graph(message);
  Names found;
  for (const int id : graph.order()) {
    const graphdef::StockNode& node = graph[id];
    if (node.Is({"_Arg", "_Retval", "ReadVariableOp", "_ReadVariablesOp"})) continue;
    const std::string where = node.device == kGpu ? " on GPU" : "";
    if (node.op != region_op::kName) {
      found.push_back(StrCat(node.op, where));
      continue;
    }
    const schema::Module region = schema::Decode(node.String(region_op::kProgramAttr));
    for (const schema::Step& step : region.versions[0].program.steps) {
      if (OpName(step.operation) != "_ZentfWeights")
        found.push_back(OpName(step.operation) + where);
    }
  }
  return found;
}

GraphMaker DenseLayerOn(const std::string& device) {
  GraphMaker maker;
  maker.device = device;
  maker.Return(maker.Dense(maker.Argument({-1, 8}), 8));
  return maker;
}

TEST(Pass, FusesADenseLayerOnTheCpu) {
  EXPECT_EQ(Computations(Rewritten(DenseLayerOn(kCpu))), Names{"_ZentfMatMul"});
}

TEST(Pass, LeavesOtherDevicesAlone) {
  for (const char* device :
       {kGpu, "/job:worker/replica:0/task:0/device:TPU:0",
        "/job:localhost/replica:0/task:0/device:XLA_CPU:0", "/device:CPU:0", ""}) {
    EXPECT_EQ(pass::Optimize(DenseLayerOn(device).Request()).graph, std::nullopt) << device;
  }
  EXPECT_NE(pass::Optimize(DenseLayerOn(kGpu).Request()).report.Text().find("not placed on a CPU"),
            std::string::npos);
}

TEST(Pass, GathersOnlyFromAVariableThatItCanLock) {
  GraphMaker maker;
  const std::string table = maker.Variable({100, 8});
  const std::string rows =
      maker.Op("ResourceGather", {table, maker.Integers({2}, {3, 5})},
               {{"dtype", attr::Type(DType::kFloat)}, {"Tindices", attr::Type(DType::kInt32)}});
  maker.Return(rows);
  lowering::Request request = maker.Request();
  const pass::Result taken = pass::Optimize(request);
  EXPECT_NE(taken.graph, std::nullopt) << taken.report.Text();
  request.variables_are_accessible = false;
  const pass::Result left = pass::Optimize(request);
  EXPECT_EQ(left.graph, std::nullopt);
  EXPECT_NE(left.report.Text().find("locks a variable"), std::string::npos) << left.report.Text();
}

TEST(Pass, TakesOnlyTasksThatAreKnownToHaveThePlugin) {
  const auto takes = [](const char* job, int task) {
    const std::string device = StrCat("/job:", job, "/replica:0/task:", task, "/device:CPU:0");
    return pass::Optimize(DenseLayerOn(device).Request()).graph.has_value();
  };
  EXPECT_FALSE(takes("worker", 0));
  for (const char* config :
       {R"({"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}})",
        R"({"task":{"index":"1","type":"worker"},"x":{"index":2}})"}) {
    setenv("TF_CONFIG", config, 1);
    EXPECT_TRUE(takes("worker", 1) && takes("localhost", 0)) << config;
    EXPECT_FALSE(takes("worker", 0) || takes("worker", 10) || takes("ps", 1)) << config;
  }
  unsetenv("TF_CONFIG");
  setenv("ZENTF_JOBS", "ps, work", 1);
  EXPECT_TRUE(takes("ps", 3) && takes("work", 0));
  EXPECT_FALSE(takes("worker", 0));
  unsetenv("ZENTF_JOBS");
}

TEST(Pass, NoFusionSpansDevices) {
  for (const std::string other : {kGpu, "/job:localhost/replica:0/task:0/device:CPU:1"}) {
    GraphMaker maker;
    const std::string x = maker.Dense(maker.Argument({-1, 8}), 8);
    maker.device = other;
    maker.Return(maker.Op("Tanh", {x}));
    EXPECT_EQ(Computations(Rewritten(maker)),
              (Names{"_ZentfMatMul", other == kGpu ? "Tanh on GPU" : "Tanh"}));
  }
}

TEST(Pass, UnknownFieldsAndAttributesPassThrough) {
  // A varint, a fixed64, bytes and a fixed32, with numbers that no release uses.
  const std::string unknown = "\xc0\x3e\x07\xc9\x3eqrstuvwx\xd2\x3e\x02\0\xff\xdd\x3ewxyz"s;
  GraphMaker maker;
  maker.graph.Raw(unknown);
  maker.extra_fields = unknown;
  const std::string x = maker.Dense(maker.Argument({-1, 8}), 8);
  const std::string rewired = maker.Op("FutureOp", {x}, {{"future", unknown}});
  const std::string untouched = maker.Return(rewired);
  maker.graph.Bytes(2, "the function library");

  const std::string message = Rewritten(maker);
  EXPECT_EQ(Computations(message), (Names{"_ZentfMatMul", "FutureOp"}));
  const graphdef::StockGraph before(maker.graph.str()), after(message);
  EXPECT_EQ(after.other_fields().size(), 5);
  EXPECT_EQ(after.other_fields(), before.other_fields());
  EXPECT_EQ(after[after.Find(untouched)].message, before[before.Find(untouched)].message);
  EXPECT_EQ(after[after.Find(rewired)].attributes, before[before.Find(rewired)].attributes);
  const std::string_view node = after[after.Find(rewired)].message;
  EXPECT_LT(node.find(unknown), node.rfind(unknown));  // In the attribute, and as fields.
}

TEST(Pass, FindsNothingNewInItsOwnOutput) {
  const GraphMaker maker = DenseLayerOn(kCpu);
  const std::string once = Rewritten(maker);
  lowering::Request again = maker.Request();
  again.graph = once;
  EXPECT_EQ(pass::Optimize(again).graph, std::nullopt);
}

TEST(Pass, LeavesAGraphWithACycleAlone) {
  GraphMaker maker;
  const std::string x = maker.Dense(maker.Argument({-1, 8}), 8);
  maker.Return(maker.Op("AddV2", {x, StrCat("n", maker.size())}));
  EXPECT_EQ(pass::Optimize(maker.Request()).graph, std::nullopt);
}

// Merging both reads into one node would make it wait for itself.
TEST(Pass, AHandleMayWaitForAnotherVariablesRead) {
  GraphMaker maker;
  const std::string weights = maker.Weight({8, 8});
  const std::string handle = maker.Op("VarHandleOp", {"^" + weights});
  const std::string bias =
      maker.Op("ReadVariableOp", {handle}, {{"dtype", attr::Type(DType::kFloat)}});
  maker.Return(maker.Op("BiasAdd", {maker.Op("MatMul", {maker.Argument({-1, 8}), weights}), bias}));
  EXPECT_EQ(Computations(Rewritten(maker)), (Names{"VarHandleOp", "_ZentfMatMul"}));
}

void RunOnStackOf(size_t bytes, FunctionRef<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, bytes), 0);
  const auto run = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<FunctionRef<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

void ExpectTakenOnASmallStack(const GraphKind& kind, int nodes) {
  SCOPED_TRACE(kind.name);
  GraphMaker maker;
  kind.grow(maker, nodes);
  std::string message;
  RunOnStackOf(128 << 10, [&] { message = Rewritten(maker); });
  const Names computations = Computations(message);
  for (const char* op : {"MatMul", "Conv2D"}) {
    EXPECT_EQ(std::count(computations.begin(), computations.end(), op), 0);
  }
}

TEST(Pass, NoKindOfLargeGraphOverflowsASmallStack) {
  for (const GraphKind& kind : LargeGraphKinds()) {
    ExpectTakenOnASmallStack(kind, kind.name == "elementwise"s ? 50'000 : 8'000);
  }
}

}  // namespace
}  // namespace zentf::test
