#include "engine/rules/padding/demand.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

namespace zentf::rules {
namespace {

using namespace ir;
using Kind = PartialRead::Kind;
using Member = RowWiseGroup::Member;

// Packing or unpacking a float takes as long as about eight products, and a quarter of the rows or
// fewer may be spared. The few steps that it adds take microseconds, which a tiny layer would
// notice.
constexpr double kProductsForEachMovedFloat = 48;
constexpr double kLeastProductsInRow = 4096;

struct Candidate : Member {
  std::vector<PartialRead> reads = {};
  std::vector<const Node*> neighbours = {};  // That must keep the same rows.
};

using Candidates = std::unordered_map<const Node*, Candidate>;

// The other half of a pair of keys and values, and a self-attention itself.
std::vector<const Node*> PartnersOf(Builder& builder, const PartialRead& read) {
  std::vector<const Node*> partners;
  if (read.kind == Kind::kKeys) {
    const Value queries = read.reader->inputs[0];
    partners.push_back(read.reader->inputs[3 - read.input].node);
    if (HaveSameRows(queries, read.value()) && queries->dim(1) == read.value()->dim(1))
      partners.push_back(read.reader);
  }
  for (const Node* attention : read.attentions) {
    for (const int input : {1, 2})
      partners.push_back(FirstCacheBehind(builder, *read.reader, attention->inputs[input]).node);
  }
  return partners;
}

// False if some reader needs all the rows.
bool AddReaders(Builder& builder, const Candidates& later, Value value, Candidate& candidate) {
  std::set<const Node*> seen;
  for (Node* reader : value->users) {
    if (As<schema::Shape>(*reader) || !seen.insert(reader).second) continue;
    const auto found = later.find(reader);
    for (size_t input = 0; input < reader->inputs.size(); ++input) {
      if (reader->inputs[input] != value) continue;
      if (found != later.end() && found->second.readings[input] == Reading::kSameRow) {
        candidate.neighbours.push_back(reader);
        candidate.is_only_picked &= found->second.is_only_picked;
        continue;
      }
      const std::optional<PartialRead> read = PartialReadOf(builder, *reader, input);
      // A reader that will be packed itself must not be taken for the end of the group.
      if (!read || (found != later.end() && read->kind != Kind::kKeys)) return false;
      candidate.reads.push_back(*read);
      candidate.is_only_picked &= read->kind == Kind::kPick;
      for (const Node* partner : PartnersOf(builder, *read))
        candidate.neighbours.push_back(partner);
    }
  }
  return true;
}

// Cheap nodes ahead of the first layer run on all the rows, so that only their result is packed.
void DropLeadingNodes(RowWiseGroup& group) {
  std::set<const Node*> packed;
  const auto is_packed = [&](Value input) { return packed.contains(input.node); };
  for (const auto& [node, readings, is_only_picked] : group.members) {
    bool reads_packed = false;
    for (size_t i = 0; i < readings.size(); ++i)
      reads_packed |= readings[i] == Reading::kSameRow && is_packed(node->inputs[i]);
    if (reads_packed || TraitsOf(*node->operation).work == schema::Work::kLayer)
      packed.insert(node);
  }
  std::erase_if(group.members, [&](const Member& member) { return !packed.contains(member.node); });
  std::erase_if(group.reads, [&](const PartialRead& read) { return !is_packed(read.value()); });
}

bool IsWorthPacking(const RowWiseGroup& group) {
  std::set<const Node*> members;
  std::set<Value> moved;
  double products = 0;
  bool attends = false;
  for (const auto& [node, readings, is_only_picked] : group.members) {
    members.insert(node);
    attends |= As<schema::Attention>(*node) != nullptr;
    if (As<schema::MatMul>(*node)) {
      products += static_cast<double>(RowSize(node->output())) *
                  static_cast<double>(node->inputs[0]->dim(-1).offset);
    }
    for (size_t i = 0; i < readings.size(); ++i) {
      if (readings[i] == Reading::kSameRow && !members.contains(node->inputs[i].node))
        moved.insert(node->inputs[i]);
    }
  }
  // Keys and values alone are two products, whose bounds would rest on no norm.
  bool has_end = attends;
  for (const PartialRead& read : group.reads) {
    if (read.kind == Kind::kKeys) continue;
    has_end = true;
    moved.insert(read.value());
  }
  double floats = 0;
  for (const Value value : moved) floats += static_cast<double>(RowSize(value));
  return has_end && products >= std::max(kLeastProductsInRow, kProductsForEachMovedFloat * floats);
}

}  // namespace

std::vector<RowWiseGroup> FindRowWiseGroups(Builder& builder, int newest) {
  const std::vector<Node*> order = builder.Sweep();
  Candidates candidates;
  for (auto place = order.rbegin(); place != order.rend(); ++place) {
    Node& node = **place;
    if (node.id > newest || node.scope != builder.top() || node.origin != Origin::kData) continue;
    std::optional<std::vector<Reading>> readings = ReadingsOf(builder, node);
    if (!readings || node.outputs[0].dim(1) == 1) continue;
    Candidate candidate = {{&node, *std::move(readings)}};
    const auto is_read_in_part = [&](Value output) {
      return AddReaders(builder, candidates, output, candidate);
    };
    if (std::ranges::all_of(OutputsOf(node.output()), is_read_in_part))
      candidates.emplace(&node, std::move(candidate));
  }

  // Each group goes by the position of its last node.
  std::unordered_map<const Node*, const Node*> later;
  const auto last_of = [&](const Node* node) {
    const Node* last = node;
    while (later.contains(last)) last = later[last];
    if (last != node) later[node] = last;
    return last;
  };
  for (const auto& [node, candidate] : candidates) {
    for (const Node* neighbour : candidate.neighbours) {
      if (!candidates.contains(neighbour)) continue;
      const auto [first, last] =
          std::ranges::minmax({last_of(node), last_of(neighbour)}, {}, &Node::position);
      if (first != last) later[first] = last;
    }
  }
  std::map<int, RowWiseGroup, std::greater<>> by_end;
  for (const Node* node : order) {
    const auto found = candidates.find(node);
    if (found == candidates.end()) continue;
    RowWiseGroup& group = by_end[last_of(node)->position];
    group.members.push_back(static_cast<const Member&>(found->second));
    group.reads.insert(group.reads.end(), found->second.reads.begin(), found->second.reads.end());
  }
  std::vector<RowWiseGroup> groups;
  for (auto& [end, group] : by_end) {
    DropLeadingNodes(group);
    if (IsWorthPacking(group)) groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace zentf::rules
