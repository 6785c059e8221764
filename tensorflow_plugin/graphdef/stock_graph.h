// The graph as TensorFlow handed it over, with its edges resolved and its loops found.
#pragma once

#include <algorithm>
#include <compare>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorflow_plugin/graphdef/graph_def.h"

namespace zentf::graphdef {

inline constexpr int kControl = -1;

// An output of a node, or the source of its control edges.
struct Port {
  int node = 0;
  int index = 0;
  auto operator<=>(const Port&) const = default;
};

struct Use {
  int node = 0;   // The reader.
  int index = 0;  // Of the output that it reads, or kControl.
};

struct StockNode : NodeDef {
  std::vector<Port> inputs;  // Data first, then control.
  int data_inputs = 0;
  std::vector<Use> uses;
  int frame = 0;  // Enter and Exit nodes belong to the inner frame.

  bool Is(std::initializer_list<std::string_view> ops) const {
    return std::find(ops.begin(), ops.end(), op) != ops.end();
  }
  bool has_controls() const { return static_cast<int>(inputs.size()) > data_inputs; }
  bool has_readers() const {
    return std::any_of(uses.begin(), uses.end(), [](Use use) { return use.index != kControl; });
  }
};

// A node, or a whole loop.
struct Unit {
  int index = 0;  // Of the node or the frame.
  bool is_frame = false;
};

// The top level, which is frame 0, or the inside of a lowered while loop.
struct Frame {
  int parent = -1;
  int depth = 0;
  std::vector<Unit> units;  // Each after those that it reads, the loop's back edges aside.
};

class StockGraph {
 public:
  // Throws InvalidArgument if the message is malformed or an input names no node.
  explicit StockGraph(std::string_view message);

  int size() const { return static_cast<int>(nodes_.size()); }
  const StockNode& operator[](int node) const { return nodes_[node]; }
  const Frame& frame(int index) const { return frames_[index]; }
  const std::vector<std::string_view>& other_fields() const { return other_fields_; }

  // False if there are cycles other than well-nested loops. There is then no order and no frame.
  bool structured() const { return !frames_.empty(); }
  const std::vector<int>& order() const { return order_; }

  // -1 if there is none.
  int Find(std::string_view name) const;

  // With those of nested loops.
  std::vector<int> NodesOf(Unit unit) const;

 private:
  void Connect(int id);
  bool IsBackEdge(int from, int to) const;
  bool AssignFrames();
  bool OrderUnits();

  std::vector<StockNode> nodes_;
  std::vector<std::string_view> other_fields_;
  std::unordered_map<std::string_view, int> ids_;
  std::vector<int> order_;
  std::vector<Frame> frames_;
};

}  // namespace zentf::graphdef
