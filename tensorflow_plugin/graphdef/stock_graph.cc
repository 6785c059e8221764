#include "tensorflow_plugin/graphdef/stock_graph.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

namespace zentf::graphdef {
namespace {

// Code that walks loops recurses on their nesting.
constexpr int kMaxFrameDepth = 16;

bool IsEnter(const StockNode& node) { return node.Is({"Enter", "RefEnter"}); }
bool IsExit(const StockNode& node) { return node.Is({"Exit", "RefExit"}); }

// Leaves out whatever lies on or behind a cycle.
std::vector<int> TopologicalOrder(const std::vector<std::vector<int>>& successors) {
  std::vector<int> waiting(successors.size());
  for (const std::vector<int>& targets : successors) {
    for (const int target : targets) ++waiting[target];
  }
  std::vector<int> order;
  for (size_t i = 0; i < waiting.size(); ++i) {
    if (waiting[i] == 0) order.push_back(static_cast<int>(i));
  }
  for (size_t i = 0; i < order.size(); ++i) {
    for (const int target : successors[order[i]]) {
      if (--waiting[target] == 0) order.push_back(target);
    }
  }
  return order;
}

}  // namespace

StockGraph::StockGraph(std::string_view message) {
  GraphDef graph = ReadGraphDef(message);
  other_fields_ = std::move(graph.other_fields);
  nodes_.resize(graph.nodes.size());
  for (int id = 0; id < size(); ++id) {
    static_cast<NodeDef&>(nodes_[id]) = std::move(graph.nodes[id]);
    const std::string_view name = nodes_[id].name;
    Require(!name.empty() && name.find_first_of("^:") == std::string_view::npos,
            "A node has the invalid name '", name, "'");
    Require(ids_.emplace(name, id).second, "Two nodes are named ", name);
  }
  for (int id = 0; id < size(); ++id) Connect(id);
  if (!AssignFrames() || !OrderUnits()) {
    order_.clear();
    frames_.clear();
  }
}

int StockGraph::Find(std::string_view name) const {
  const auto found = ids_.find(name);
  return found != ids_.end() ? found->second : -1;
}

std::vector<int> StockGraph::NodesOf(Unit unit) const {
  if (!unit.is_frame) return {unit.index};
  std::vector<int> nodes;
  for (const Unit inner : frames_[unit.index].units) {
    for (const int node : NodesOf(inner)) nodes.push_back(node);
  }
  return nodes;
}

void StockGraph::Connect(int id) {
  StockNode& node = nodes_[id];
  for (const std::string_view input : node.input_names) {
    std::string_view name = input;
    int index = 0;
    if (name.starts_with('^')) {
      name.remove_prefix(1);
      index = kControl;
    } else {
      Require(!node.has_controls(), "Node ", node.name, " has data after its control inputs");
      ++node.data_inputs;
      if (const size_t colon = name.find(':'); colon != std::string_view::npos) {
        const auto parsed = std::from_chars(name.begin() + colon + 1, name.end(), index);
        const bool valid = parsed.ec == std::errc() && parsed.ptr == name.end() && index >= 0;
        name = valid ? name.substr(0, colon) : "";
      }
    }
    const int producer = Find(name);
    Require(producer >= 0, "Node ", node.name, " has the unknown input ", input);
    node.inputs.push_back({producer, index});
    nodes_[producer].uses.push_back({id, index});
  }
}

bool StockGraph::IsBackEdge(int from, int to) const {
  return nodes_[from].Is({"NextIteration", "RefNextIteration"}) &&
         nodes_[to].Is({"Merge", "RefMerge"});
}

bool StockGraph::AssignFrames() {
  std::vector<std::vector<int>> successors(size());
  for (int id = 0; id < size(); ++id) {
    for (const Use use : nodes_[id].uses) {
      if (!IsBackEdge(id, use.node)) successors[id].push_back(use.node);
    }
  }
  order_ = TopologicalOrder(successors);
  if (order_.size() != nodes_.size()) return false;

  frames_.emplace_back();
  std::map<std::pair<int, std::string_view>, int> children;
  for (const int id : order_) {
    StockNode& node = nodes_[id];
    int outer = -1;
    for (const Port input : node.inputs) {
      if (IsBackEdge(input.node, id)) continue;
      const StockNode& producer = nodes_[input.node];
      const int frame = IsExit(producer) ? frames_[producer.frame].parent : producer.frame;
      if (outer >= 0 && frame != outer) return false;
      outer = frame;
    }
    node.frame = outer = std::max(outer, 0);
    if (IsEnter(node)) {
      const auto [child, added] =
          children.emplace(std::pair(outer, node.String("frame_name")), frames_.size());
      if (added) frames_.push_back({outer, frames_[outer].depth + 1, {}});
      node.frame = child->second;
    }
    if ((IsExit(node) && node.frame == 0) || frames_[node.frame].depth > kMaxFrameDepth) {
      return false;
    }
  }
  return true;
}

// Seen from outside, a loop is one vertex, numbered after the nodes.
bool StockGraph::OrderUnits() {
  std::vector<std::vector<int>> successors(size() + frames_.size());
  for (int id = 0; id < size(); ++id) {
    const StockNode& node = nodes_[id];
    for (const Use use : node.uses) {
      const StockNode& reader = nodes_[use.node];
      if (IsBackEdge(id, use.node)) {
        if (reader.frame != node.frame) return false;
        continue;
      }
      successors[IsExit(node) ? size() + node.frame : id].push_back(
          IsEnter(reader) ? size() + reader.frame : use.node);
    }
  }
  const std::vector<int> order = TopologicalOrder(successors);
  for (const int vertex : order) {
    if (vertex < size()) {
      frames_[nodes_[vertex].frame].units.push_back({vertex, false});
    } else if (const int frame = vertex - size(); frame > 0) {
      frames_[frames_[frame].parent].units.push_back({frame, true});
    }
  }
  return order.size() == successors.size();
}

}  // namespace zentf::graphdef
