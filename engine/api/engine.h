// The engine, as a front end sees it. One builds a Graph, compiles it, and runs the Model:
//
//   compiler::Graph graph;
//   const ir::Value x = graph.Input(DType::kFloat, {"batch", 32});
//   const ir::Value w = graph.Weight(DType::kFloat, {32, 64});
//   graph.Output(graph.Apply(Opcode::kRelu, {graph.Add(schema::MatMul(), {x, w})}));
//   executor::Model model(compiler::Compile(graph).module);
//
//   const executor::Buffer inputs[] = {
//       {DType::kFloat, {8, 32}, rows},
//       {DType::kFloat, {32, 64}, weights, /*strides=*/{}, {.id = 1, .version = 0}},
//   };
//   const std::vector<steps::Tensor> outputs = model.Run({.threads = 4}, inputs);
//
// What the engine cannot take is a Refusal, and the host keeps that operation. An input that a
// model cannot take is an InvalidArgument, which names the node. docs/architecture.md says what
// else a front end has to do.
#pragma once

// IWYU pragma: begin_exports
#include "engine/base/error.h"
#include "engine/base/refusal.h"
#include "engine/compiler/compile.h"
#include "engine/compiler/graph.h"
#include "engine/compiler/parse.h"
#include "engine/compose/activations.h"
#include "engine/compose/einsum.h"
#include "engine/compose/layers.h"
#include "engine/compose/rounding.h"
#include "engine/executor/model.h"
// IWYU pragma: end_exports
