// The engine as a front end uses it: a graph, compiled and run on the host's own memory.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "engine/api/engine.h"

namespace zentf::test {
namespace {

using executor::Buffer;
using Floats = std::vector<float>;

executor::Model ModelOf(std::string_view text) {
  compiler::Graph graph{compiler::Options()};
  compiler::Parse(text, graph);
  return executor::Model(compiler::Compile(graph).module);
}

Floats FloatsIn(const steps::Tensor& tensor) {
  return {tensor.as<float>(), tensor.as<float>() + tensor.size()};
}

Floats FirstOutput(executor::Model& model, const std::vector<Buffer>& inputs) {
  return FloatsIn(model.Run({}, inputs)[0]);
}

constexpr std::string_view kDenseLayer = R"(
  %x = input : Float[n,2]
  %w = weight : Float[2,2]
  %y = MatMul(%x, %w)  # dense
  return %y
)";

TEST(Api, BuildsCompilesAndRunsAtAnyBatchSize) {
  compiler::Graph graph;
  const ir::Value x = graph.Input(DType::kFloat, {"batch", 2});
  const ir::Value w = graph.Weight(DType::kFloat, {2, 1});
  graph.Output(graph.Apply(Opcode::kRelu, {graph.Add(schema::MatMul(), {x, w})}));
  executor::Model model(compiler::Compile(graph).module);
  Floats rows = {3, 1, 1, 3, 5, 1}, weights = {1, -1};
  const Buffer weight = {DType::kFloat, {2, 1}, weights.data(), {}, {1, 0}};
  EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {3, 2}, rows.data()}, weight}), (Floats{2, 0, 4}));
  EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {1, 2}, rows.data()}, weight}), Floats{2});
}

TEST(Api, AWeightIsReadAgainWhenItsKeyChanges) {
  executor::Model model = ModelOf(kDenseLayer);
  Floats x = {1, 1}, w = {1, 2, 3, 4};
  const auto run = [&](executor::WeightKey key) {
    return FirstOutput(
        model, {{DType::kFloat, {1, 2}, x.data()}, {DType::kFloat, {2, 2}, w.data(), {}, key}});
  };
  EXPECT_EQ(run({7, 0}), (Floats{4, 6}));
  w[0] = 11;
  EXPECT_EQ(run({7, 1}), (Floats{14, 6}));
  w[0] = 21;  // Another weight, at the address of one that was freed.
  EXPECT_EQ(run({8, 1}), (Floats{24, 6}));
  for (const float value : {31.0F, 41.0F, 51.0F}) {
    w[0] = value;
    EXPECT_EQ(run({8, executor::WeightKey::kUnknownVersion}), (Floats{value + 3, 6}));
  }
}

TEST(Api, InputsAndWeightsMayHaveAnyStrides) {
  executor::Model model = ModelOf(kDenseLayer);
  Floats memory(12);
  std::iota(memory.begin(), memory.end(), 0);
  const auto run = [&](int64_t start, const Dims& strides, const Dims& weight_strides) {
    return FirstOutput(model, {{DType::kFloat, {2, 2}, &memory[start], strides},
                               {DType::kFloat, {2, 2}, memory.data(), weight_strides, {1, 0}}});
  };
  EXPECT_EQ(run(0, {2, 1}, {}), (Floats{2, 3, 6, 11}));
  EXPECT_EQ(run(0, {1, 2}, {}), (Floats{4, 6, 6, 10}));      // Transposed.
  EXPECT_EQ(run(1, {6, 2}, {}), (Floats{6, 10, 18, 34}));    // With gaps.
  EXPECT_EQ(run(4, {0, 1}, {}), (Floats{10, 19, 10, 19}));   // Broadcast.
  EXPECT_EQ(run(3, {-2, -1}, {}), (Floats{4, 9, 0, 1}));     // Reversed.
  EXPECT_EQ(run(0, {2, 1}, {1, 2}), (Floats{1, 3, 3, 13}));  // Another view of the weight.
}

TEST(Api, AnInputMayLieInTheOrderThatItDeclaresOrInAnyOther) {
  executor::Model model = ModelOf(R"(
    %x = input : Float[2,3] order [1,0]
    %sums = Reduce{Sum first_axis=-1}(%x)
    return %sums
  )");
  Floats x = {1, 2, 4, 8, 16, 32};
  EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {2, 3}, x.data(), {1, 2}}}), (Floats{21, 42}));
  EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {2, 3}, x.data()}}), (Floats{7, 56}));
}

TEST(Api, AStateIsUpdatedInTheCallersMemoryAndOutputsSeeItsOldValue) {
  executor::Model model = ModelOf(R"(
    %x = input : Float[2]
    %total = state : Float[2]
    %next = Add(%total, %x)
    assign %total, %next
    return %total
  )");
  Floats x = {1, 2}, memory = {10, -1, 20};
  const std::vector<Buffer> dense = {{DType::kFloat, {2}, x.data()},
                                     {DType::kFloat, {2}, memory.data()}};
  EXPECT_EQ(FirstOutput(model, dense), (Floats{10, -1}));
  EXPECT_EQ(memory, (Floats{11, 1, 20}));
  EXPECT_EQ(FirstOutput(model, {dense[0], {DType::kFloat, {2}, memory.data(), {2}}}),
            (Floats{11, 20}));
  EXPECT_EQ(memory, (Floats{12, 1, 22}));
}

TEST(Api, StatesMaySwap) {
  executor::Model model = ModelOf(R"(
    %a = state : Float[1]
    %b = state : Float[1]
    assign %a, %b
    assign %b, %a
  )");
  Floats a = {1}, b = {2};
  model.Run({},
            std::vector<Buffer>{{DType::kFloat, {1}, a.data()}, {DType::kFloat, {1}, b.data()}});
  EXPECT_EQ(a[0], 2);
  EXPECT_EQ(b[0], 1);
}

TEST(Api, ACallThatFailsAfterAnUpdateLeavesTheStateAsItWas) {
  executor::Model model = ModelOf(R"(
    %row = input : Float[1,2]
    %at = input : Int32[2]
    %pick = input : Int32[1]
    %cache = state : Float[3,2]
    %next = Update(%cache, %row, %at)
    %picked = GatherNd(%next, %pick)
    assign %cache, %next
    return %picked
  )");
  Floats cache = {1, 2, 3, 4, 5, 6}, row = {7, 8};
  int32_t at[] = {1, 0}, pick = 3;
  const std::vector<Buffer> inputs = {{DType::kFloat, {1, 2}, row.data()},
                                      {DType::kInt32, {2}, at},
                                      {DType::kInt32, {1}, &pick},
                                      {DType::kFloat, {3, 2}, cache.data()}};
  EXPECT_THROW(model.Run({}, inputs), InvalidArgument);
  EXPECT_EQ(cache, (Floats{1, 2, 3, 4, 5, 6}));
  pick = 1;
  EXPECT_EQ(FirstOutput(model, inputs), row);
  EXPECT_EQ(cache, (Floats{1, 2, 7, 8, 5, 6}));
}

TEST(Api, ACacheTakesOneRowAtEachCall) {
  executor::Model model = ModelOf(R"(
    %row = input : Float[1,2]
    %at = input : Int32[2]
    %cache = state : Float[3,2]
    %next = Update(%cache, %row, %at)
    %sums = Reduce{Sum first_axis=0}(%next)
    assign %cache, %next
    return %sums
  )");
  Floats cache(6), row = {1, 2};
  for (int32_t position = 0; position < 3; ++position) {
    int32_t at[] = {position, 0};
    const auto rows = static_cast<float>(position + 1);
    EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {1, 2}, row.data()},
                                  {DType::kInt32, {2}, at},
                                  {DType::kFloat, {3, 2}, cache.data()}}),
              (Floats{rows, 2 * rows}));
  }
  EXPECT_EQ(cache, (Floats{1, 2, 1, 2, 1, 2}));
}

TEST(Api, SizesMayComeFromAxesAndFromValues) {
  executor::Model model = ModelOf(R"(
    %x = input : Float[n,2]
    %first = input : Int64[]
    %all = Integer{Mul}(%x.0, 2)
    %flat = Layout{Reshape}(%x, [%all])
    %some = Layout{Slice}(%flat, [%first], [%x.0])
    %y = Ceil(%some)
    return %y
  )");
  Floats x = {0.5, 1.5, 2.5, 3.5, 4.5, 5.5};
  int64_t first = 2;
  EXPECT_EQ(FirstOutput(model, {{DType::kFloat, {3, 2}, x.data()}, {DType::kInt64, {}, &first}}),
            (Floats{3, 4, 5}));
}

TEST(Api, OutputsMayGoToTheHostsMemoryWithAnyStrides) {
  executor::Model model = ModelOf(kDenseLayer);
  Floats x = {1, 0, 0, 1}, w = {1, 2, 3, 4}, y(5, -1);
  const Buffer inputs[] = {{DType::kFloat, {2, 2}, x.data()},
                           {DType::kFloat, {2, 2}, w.data(), {}, {1, 0}}};
  const Buffer transposed[] = {{DType::kFloat, {2, 2}, y.data(), {1, 3}}};
  const Buffer too_small[] = {{DType::kFloat, {1, 2}, y.data()}};
  model.Run({}, inputs, transposed);
  EXPECT_EQ(y, (Floats{1, 3, -1, 2, 4}));
  EXPECT_THROW(model.Run({}, inputs, too_small), std::logic_error);
}

TEST(Api, WhatIsDerivedFromAWeightGoesWhenTheHostSaysThatItHasGone) {
  executor::Model model = ModelOf(R"(
    %x = input : Float[]
    %w = weight : Float[65536]
    %derived = Exp(%w)
    %y = Mul(%x, %derived)
    return %y
  )");
  Floats x = {1}, w(65536);
  const size_t before = LiveWeightBytes();
  for (const uint64_t version : {uint64_t{0}, executor::WeightKey::kUnknownVersion}) {
    FirstOutput(model, {{DType::kFloat, {}, x.data()},
                        {DType::kFloat, {65536}, w.data(), {}, {77, version}}});
    executor::ForgetWeight(78);
    EXPECT_GT(LiveWeightBytes(), before);
    executor::ForgetWeight(77);
    EXPECT_EQ(LiveWeightBytes(), before);
  }
}

TEST(Api, InputsOfTheWrongNumberTypeOrShapeAreRejected) {
  executor::Model model = ModelOf(kDenseLayer);
  Floats memory(6);
  const Buffer w = {DType::kFloat, {2, 2}, memory.data(), {}, {1, 0}};
  for (const std::vector<Buffer>& inputs : {std::vector<Buffer>{w},
                                            {{DType::kInt32, {1, 2}, memory.data()}, w},
                                            {{DType::kFloat, {2, 3}, memory.data()}, w},
                                            {{DType::kFloat, {2}, memory.data()}, w},
                                            {{DType::kFloat, {-1, 2}, memory.data()}, w},
                                            {{DType::kFloat, {1, 2}, memory.data(), {1}}, w}}) {
    EXPECT_THROW(model.Run({}, inputs), InvalidArgument);
  }
}

TEST(Api, ARefusalHasACode) {
  const auto code_of = [](std::string_view text) -> std::optional<Code> {
    try {
      ModelOf(text);
    } catch (const Refusal& refusal) {
      return refusal.code;
    }
    return std::nullopt;
  };
  EXPECT_EQ(code_of("%x = input : Int32[2,2] \n %y = MatMul(%x, %x)"), kUnhandledType.code);
  EXPECT_EQ(code_of("%x = input : Float[2,2] \n %y = MatMul(%x)"), Code::kMalformed);
  EXPECT_EQ(code_of("%x = input : Float[2] \n %y = Norm{residual}(%x, %x)"), Code::kMalformed);
  EXPECT_EQ(code_of("%x = input : Float[2]"), Code::kMalformed);
  EXPECT_EQ(code_of("%w = weight : Float[2] \n assign %w, %w"), Code::kMalformed);
}

TEST(Api, MalformedTextIsRejectedWithItsLine) {
  for (const char* line : {"%y = Relu(%z)", "%y = Nothing(%x)", "%x = Relu(%x)", "%y = Add(%x)",
                           "%y = Relu(%x", "%y = Pool{depth=2}(%x)", "return %x %x",
                           "%y.0 = Relu(%x)", "%y = Layout{Reshape}(%x, [%x.1])",
                           "%y = Layout{Reshape}(%x, [%x])", "%y = Gelu(%x, %x)"}) {
    try {
      ModelOf(StrCat("%x = input : Float[2]\n", line));
      ADD_FAILURE() << line;
    } catch (const InvalidArgument& fault) {
      EXPECT_TRUE(std::string_view(fault.what()).starts_with("Line 2 ")) << fault.what();
    }
  }
}

}  // namespace
}  // namespace zentf::test
