// A graph as text, for front ends that are written in Python and for tests:
//
//   %image = input : Float[n,3,8,8] order [0,2,3,1]
//   %w = weight : Float[192,10]
//   %total = state : Float[10]
//   %rows = Layout{Reshape}(%image, [n,192])   # flatten
//   %scores = MatMul(%rows, %w)                # dense
//   %top, %ids = TopK(%scores, 3)
//   %sums = Reduce{Sum first_axis=0}(%scores)
//   %next = Add(%total, %sums)
//   assign %total, %next
//   return %ids
//
// Operations and their fields are spelt as schema/print.h prints them, and an opcode such as Add
// stands for the Elementwise that has only it. The functions of compose/activations.h go by their
// names too. An operand may be a float such as 0.5, a size, or a list of sizes. A size is an
// integer, a name from a declaration, an axis of a value such as %rows.0, or a value that is one
// int64. What follows a # is the node's name in errors and profiles. Loops and branches have no
// text.
#pragma once

#include <string_view>

#include "engine/compiler/graph.h"

namespace zentf::compiler {

// Adds it to the graph. Throws InvalidArgument with the number of a malformed line, or Refusal.
void Parse(std::string_view text, Graph& graph);

}  // namespace zentf::compiler
