// A model that streams takes its stacked cache apart at each call, updates the parts and stacks
// them again. That copies the whole cache several times for one new row:
//
//   k = Update(cache[0], new_k); v = Update(cache[1], new_v); next = Stack(k, v); Attend(q, k, v)
//
// This rule updates the stack itself, part after part, and lets the readers look into it:
//
//   half = Update(cache, new_k at 0); next = Update(half, new_v at 1); Attend(q, next[0], next[1])
//
// Each reader takes the latest stack that there is when it runs. An earlier one would have the same
// elements, but reading it would keep the next update from writing in place.
#include <algorithm>
#include <map>

#include "engine/ir/cut.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using Subscript = std::vector<int64_t>;

constexpr int64_t kWhole = schema::Attention::kWholeAxis;

// Where a value lies in the tensor that it was cut from.
struct Place {
  Value stack;
  Subscript subscript;

  // The stack's axis for an axis of the value.
  int64_t& At(int axis) {
    auto found = std::ranges::find(subscript, kWhole);
    while (axis-- > 0) found = std::find(found + 1, subscript.end(), kWhole);
    return *found;
  }
  bool operator==(const Place&) const = default;
};

struct Part {
  Subscript subscript;
  Values versions;  // As it was cut out, and then after each of its updates.
};

// Follows the cuts back to a tensor of that rank, or as far as they go.
Place PlaceOfCut(Builder& builder, Value value, int rank) {
  const std::optional<Cut> cut = value->rank() < rank ? CutOf(builder, value) : std::nullopt;
  if (!cut || !cut->drops_axis || !cut->begin.is_constant())
    return {value, Subscript(std::max(value->rank(), 0), kWhole)};
  Place place = PlaceOfCut(builder, cut->source, rank);
  place.At(cut->axis) = cut->begin.offset;
  return place;
}

Values VersionsOf(Value value) {
  const auto is_update = [](Value version) {
    const Values& inputs = version.node->inputs;
    return As<schema::Update>(version) && inputs[1]->rank() == version->rank() &&
           inputs[2]->shape == Shape{version->rank()};
  };
  Values versions = {value};
  while (is_update(versions.back())) versions.push_back(versions.back().node->inputs[0]);
  std::ranges::reverse(versions);
  return versions;
}

// Whether all that `value` stacks came from the same places in `place`. Lists those parts.
bool GoesBack(Builder& builder, Value value, const Place& place, std::vector<Part>& parts) {
  const int axis = StackAxis(value);
  if (axis < 0) {
    parts.push_back({place.subscript, VersionsOf(value)});
    return PlaceOfCut(builder, parts.back().versions[0], place.stack->rank()) == place;
  }
  for (int64_t index = 0; index < std::ssize(value.node->inputs); ++index) {
    Place inner = place;
    inner.At(axis) = index;
    if (!GoesBack(builder, value.node->inputs[index], inner, parts)) return false;
  }
  return true;
}

// The stack after each update, by the position of the node that the update stands for.
using History = std::map<int, Value>;

Value UpdateStack(Builder& builder, Value stack, const Subscript& subscript, const Node& update) {
  builder.SetContext(update.name, builder.top());
  const Value rows = update.inputs[1], own_starts = update.inputs[2];
  // The starts are picked from the subscript's indices, followed by the part's own starts.
  Shape shape, picks;
  int own_axis = 0;
  for (int64_t axis = 0; axis < std::ssize(subscript); ++axis) {
    const bool is_own = subscript[axis] == kWhole;
    shape.push_back(is_own ? rows->dim(own_axis) : 1);
    picks.emplace_back(is_own ? std::ssize(subscript) + own_axis++ : axis);
  }
  const Value indices = builder.Integers({subscript.begin(), subscript.end()}, own_starts->dtype);
  const Value choices =
      builder.Apply(LayoutKind::kConcat, {indices, own_starts, builder.Integer(0)});
  const Value starts =
      builder.Apply(LayoutKind::kGather, {choices, builder.Integers(picks), builder.Integer(0)});
  return builder.Add(schema::Update{}, {stack, builder.Reshape(rows, shape), starts});
}

// Makes the reader take its input from that part of the stack.
void ReadFromStack(Builder& builder, Node& reader, size_t input, const Place& place) {
  auto* attention = reader.operation ? std::get_if<schema::Attention>(&*reader.operation) : nullptr;
  if (attention && !attention->past && attention->keys == schema::Attention::Keys::kAll &&
      (input == 1 || input == 2)) {
    Subscript& own = input == 1 ? attention->k_subscript : attention->v_subscript;
    if (own.empty()) {
      own = place.subscript;
      return builder.SetInput(reader, input, place.stack);
    }
  }
  Shape begin, sizes;
  for (const int64_t index : place.subscript) {
    begin.emplace_back(index == kWhole ? 0 : index);
    sizes.emplace_back(index == kWhole ? -1 : 1);
  }
  const Value old = reader.inputs[input];
  builder.SetContext(old.node->name, builder.top());
  const Value slice = builder.Apply(
      LayoutKind::kSlice, {place.stack, builder.Integers(begin), builder.Integers(sizes)});
  builder.SetInput(reader, input, builder.Reshape(slice, *old->shape));
}

void Reroute(Builder& builder, const Part& part, const History& history) {
  for (size_t i = 0; i < part.versions.size(); ++i) {
    const Value version = part.versions[i];
    const Node* next = i + 1 < part.versions.size() ? part.versions[i + 1].node : nullptr;
    for (Node* reader : std::vector(version->users)) {
      if (reader == next && reader->inputs[0] == version) continue;
      const int end = next ? std::min(reader->position, next->position) : reader->position;
      const Value latest = std::prev(history.lower_bound(end))->second;
      const auto input = std::ranges::find(reader->inputs, version) - reader->inputs.begin();
      const bool is_new = end == 0;  // This rule made it, and it may keep what it reads.
      if (reader->attached && !is_new && input < std::ssize(reader->inputs))
        ReadFromStack(builder, *reader, input, {latest, part.subscript});
    }
  }
}

bool UpdateInStack(Builder& builder, Value stacked) {
  if (StackAxis(stacked) < 0 || stacked.node->scope != builder.top()) return false;
  Value first = stacked;
  while (StackAxis(first) >= 0) first = first.node->inputs[0];
  const Value stack = PlaceOfCut(builder, VersionsOf(first)[0], stacked->rank()).stack;
  std::vector<Part> parts;
  if (!SameShape(stack, stacked) ||
      !GoesBack(builder, stacked, {stack, Subscript(stack->rank(), kWhole)}, parts)) {
    return false;
  }
  std::map<int, std::pair<const Node*, const Part*>> updates;
  for (const Part& part : parts) {
    for (const Value version : std::span(part.versions).subspan(1))
      updates[version.node->position] = {version.node, &part};
  }
  if (updates.empty()) return false;

  History history = {{-1, stack}};
  Value latest = stack;
  for (const auto& [position, update] : updates) {
    history[position] = latest =
        UpdateStack(builder, latest, update.second->subscript, *update.first);
  }
  builder.Replace(stacked, latest);
  for (const Part& part : parts) Reroute(builder, part, history);
  return true;
}

}  // namespace

void UpdateStacksInPlace(Builder& builder) {
  // From the end, so that the outermost stack comes first. Each rewrite outdates the positions.
  for (bool changed = true; changed;) {
    const std::vector<Node*> nodes = builder.Sweep();
    changed = std::any_of(nodes.rbegin(), nodes.rend(), [&](Node* node) {
      return As<schema::Pack>(*node) && UpdateInStack(builder, node->output());
    });
  }
  builder.SetContext({}, builder.top());
}

}  // namespace zentf::rules
