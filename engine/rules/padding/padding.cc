// Runs layers on only those rows that can reach an output.
//
// Take an encoder whose result is a masked mean. The mean reads only the rows where its mask is not
// zero. Dense layers, norms and formulas treat each row by itself, so they need the same rows of
// their inputs. An attention needs those of its queries, and the keys that its mask lets them see.
// demand.h follows that back to the embeddings, and this file then rewrites what lies between:
//
//   rows = FindRows(the mean's mask, the attentions' masks)
//   x = PackRows(embeddings, rows)          [examples, positions, D] -> [1, kept rows, D]
//   x = each layer, as it was               an Attention is also given the rows
//   Sum(UnpackRows(x, rows) * mask)
//
// The masks only suggest the rows. Whether the others truly have no effect depends on their values,
// which nobody has, so bounds.h adds bounds on them, and the steps check those at each call.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "engine/rules/padding/bounds.h"
#include "engine/rules/padding/demand.h"
#include "engine/rules/rules.h"
#include "engine/schema/codec.h"

namespace zentf::rules {
namespace {

using namespace ir;
using ReadKind = PartialRead::Kind;
using Keys = schema::Attention::Keys;

// One choice of rows, and the tensors that have been packed to it.
struct RowChoice {
  Value rows;
  Value leading;  // See schema::FindRows.
  Dim count = Dim::Unknown();
  std::map<Value, Value> packed = {};
};

// Equal for equal masks. Only whole programs have fingerprints.
std::string FingerprintOf(const schema::RowMask& mask) {
  return Fingerprint(schema::Program{0, {{{}, schema::FindRows{.attentions = {mask}}, {}}}, {}});
}

class GroupPacker {
 public:
  GroupPacker(Builder& builder, const RowWiseGroup& group)
      : builder_(builder), group_(group), bounds_(builder) {
    for (const RowWiseGroup::Member& member : group.members) members_.emplace(member.node, &member);
    for (const PartialRead& read : group.reads) {
      if (read.kind == ReadKind::kKeys) lacking_keys_.insert(read.reader->output());
    }
  }

  // False if the rows cannot be known before the group runs. Any new nodes are then unused.
  bool Run() {
    builder_.SetContext(group_.members.front().node->name, builder_.top());
    if (!ChooseRows()) return false;
    for (const RowWiseGroup::Member& member : group_.members) Pack(member);
    for (const PartialRead& read : group_.reads) {
      if (read.kind == ReadKind::kCache) NoteCache(read);
    }
    for (const Value attention : lacking_keys_) {
      if (!members_.contains(attention.node)) PackKeysOnly(*attention.node);
    }
    for (const PartialRead& read : group_.reads) {
      if (read.kind != ReadKind::kKeys) Unpack(read);
    }
    for (const auto& [attention, cache] : decoding_) AttendToFirstKeys(*attention.node, cache);
    for (const auto& [old, heir] : heirs_) old->absorbed_by = heir;
    return true;
  }

 private:
  // What an Attention in a decoding loop must know of its caches.
  struct Cache {
    Node* loop = nullptr;
    Value key_bound = {};
    Value peak = {};
  };

  RowChoice& ChoiceOf(const Node* node) {
    return members_.at(node)->is_only_picked ? picked_ : attended_;
  }

  Value SizesOfRows() {
    std::set<std::pair<Dim, Dim>> pairs;
    const auto note = [&](Value value) { pairs.emplace(value->dim(0), value->dim(1)); };
    note(group_.members.front().node->inputs[0]);
    for (const auto& [node, member] : members_) note(member->node->output());
    for (const Value attention : lacking_keys_) {
      for (const int input : {1, 2}) note(attention.node->inputs[input]);
    }
    Shape sizes;
    for (const auto& [examples, positions] : pairs)
      sizes.insert(sizes.end(), {examples, positions});
    return builder_.Integers(sizes);
  }

  // Layers that share their masks are listed once.
  void ListAttentions(schema::FindRows& find, Values& inputs) {
    std::set<Value> attentions = lacking_keys_;
    for (const auto& [node, member] : members_) {
      if (As<schema::Attention>(*node) && !member->is_only_picked)
        attentions.insert(member->node->output());
    }
    std::set<std::pair<std::string, Values>> listed;
    for (const Value each : attentions) {
      const schema::Attention& attention = *As<schema::Attention>(each);
      const schema::RowMask mask = {static_cast<int32_t>(attention.q_axes.size()),
                                    members_.contains(each.node), lacking_keys_.contains(each),
                                    attention.scores, attention.weights};
      const auto first = each.node->inputs.begin() + attention.operands();
      const Values own(first, first + attention.mask_inputs());
      if (!listed.emplace(FingerprintOf(mask), own).second) continue;
      find.attentions.push_back(mask);
      inputs.insert(inputs.end(), own.begin(), own.end());
    }
  }

  RowChoice Find(const schema::FindRows& find, const Values& inputs) {
    const Value rows = builder_.Add(find, inputs, 2);
    return {rows, rows.node->output(1)};
  }

  // Every member has the examples and the positions of the first, or else FindRows fails the call.
  void ReplaceShapes() {
    const Value first = group_.members.front().node->inputs[0];
    for (const RowWiseGroup::Member& member : group_.members) {
      for (const Value output : OutputsOf(member.node->output())) {
        Shape shape = *output->shape;
        // A size that this node owns is computed by a Shape of its output. Making that Shape now
        // gets it replaced below. One that a later rule made would keep the unpacked node alive.
        if (member.node->owns_dims) builder_.Integers(shape);
        std::copy_n(first->shape->begin(), 2, shape.begin());
        for (Node* reader : std::vector(output->users)) {
          if (const auto* sizes = As<schema::Shape>(*reader))
            builder_.Replace(reader->output(), builder_.Integers(shape, sizes->dtype));
        }
      }
    }
  }

  bool ChooseRows() {
    Values picks = {SizesOfRows()}, masks;
    std::set<Value> starts;  // Every layer's cache is filled from the same position on.
    for (const PartialRead& read : group_.reads) {
      if (read.kind == ReadKind::kKeys) continue;
      if (read.kind == ReadKind::kCache && !starts.insert(UpdateOf(read).inputs[2]).second)
        continue;
      const Value wanted = RowsWantedBy(builder_, read);
      if (!wanted) return false;
      (read.kind == ReadKind::kPick ? picks : masks).push_back(wanted);
    }
    const schema::FindRows only_picks = {static_cast<int32_t>(picks.size() - 1)};
    schema::FindRows find = {only_picks.picks, static_cast<int32_t>(masks.size())};
    Values inputs = picks;
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    ListAttentions(find, inputs);
    const auto is_member = [&](const Node* node) { return members_.contains(node); };
    const auto measures_member = [&](const Node& node) {
      return As<schema::Shape>(node) && is_member(node.inputs[0].node);
    };
    if (std::ranges::any_of(builder_.PostOrder(inputs, measures_member), is_member)) return false;
    ReplaceShapes();
    picked_ = Find(only_picks, picks);
    attended_ = Find(find, inputs);
    return true;
  }

  Value Unpacked(Value value, Value peak) {
    RowChoice& choice = ChoiceOf(value.node);
    const Value whole =
        builder_.Add(schema::UnpackRows(), {choice.packed.at(value), choice.rows, peak});
    whole->shape = value->shape;
    whole.node->owns_dims = false;
    return whole;
  }

  // The value, as an operand of that rank with the chosen rows.
  Value Packed(Value value, int rank, RowChoice& choice) {
    Shape shape = *value->shape;
    shape.insert(shape.begin(), rank - shape.size(), 1);
    const Value key = builder_.Reshape(value, shape);
    Value& packed = choice.packed[key];
    if (packed) return packed;
    const Value whole = members_.contains(value.node) ? Unpacked(value, builder_.Scalar(0)) : key;
    packed = builder_.Add(schema::PackRows(), {whole, choice.rows});
    // All have the same number of rows, which inference cannot tell.
    if (!choice.count.known) choice.count = packed->dim(1);
    packed.node->owns_dims &= packed->dim(1) == choice.count;
    (*packed->shape)[1] = choice.count;
    return packed;
  }

  void PackKeys(schema::Attention& attention, Values& inputs) {
    const Value keys = inputs[1], values = inputs[2];
    attention.keys = Keys::kPacked;
    inputs.insert(inputs.end(), {attended_.rows, bounds_.Of(keys), bounds_.PeakOf({keys, values})});
    inputs[1] = Packed(keys, keys->rank(), attended_);
    inputs[2] = Packed(values, values->rank(), attended_);
  }

  void Pack(const RowWiseGroup::Member& member) {
    Node& node = *member.node;
    RowChoice& choice = ChoiceOf(&node);
    builder_.SetContext(node.name, builder_.top());
    schema::Operation operation = *node.operation;
    Values inputs = node.inputs;
    const int rank = node.outputs[0].rank();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (member.readings[i] == Reading::kAsAWhole) continue;
      const bool repeats = member.readings[i] == Reading::kRepeated;
      inputs[i] = Packed(inputs[i], repeats ? rank : inputs[i]->rank(), choice);
    }
    if (auto* attention = std::get_if<schema::Attention>(&operation)) {
      attention->packs_queries = true;
      inputs.insert(inputs.begin() + attention->operands() + attention->mask_inputs(), choice.rows);
      if (lacking_keys_.contains(node.output())) PackKeys(*attention, inputs);
    }
    bounds_.Follow(node);

    const auto packed_shape = [&](const Type& type) {
      Shape shape = *type.shape;
      shape[0] = 1;
      shape[1] = choice.count;
      return shape;
    };
    if (IsView(builder_, node) || Is(node, LayoutKind::kReshape)) {
      choice.packed[node.output()] = builder_.Reshape(inputs[0], packed_shape(node.outputs[0]));
      return;
    }
    Node& heir = *builder_.Add(operation, inputs, static_cast<int>(node.outputs.size())).node;
    for (int port = 0; port < std::ssize(node.outputs); ++port) {
      heir.outputs[port].shape = packed_shape(node.outputs[port]);
      choice.packed[node.output(port)] = heir.output(port);
    }
    heir.owns_dims = false;
    heirs_.emplace_back(&node, &heir);
  }

  void Rebuild(Node& node, const schema::Attention& attention, const Values& inputs) {
    builder_.Replace(node.output(), builder_.AddLike(attention, inputs, {node.output()}).output());
  }

  // For cross-attention.
  void PackKeysOnly(Node& node) {
    builder_.SetContext(node.name, builder_.top());
    schema::Attention attention = *As<schema::Attention>(node);
    Values inputs = node.inputs;
    PackKeys(attention, inputs);
    Rebuild(node, attention, inputs);
  }

  void Unpack(const PartialRead& read) {
    const Value value = read.value();
    builder_.SetContext(value.node->name, builder_.top());
    const Value peak = read.kind == ReadKind::kWeigh ? bounds_.PeakOf({value}) : builder_.Scalar(0);
    builder_.SetInput(*read.reader, read.input, Unpacked(value, peak));
  }

  void NoteCache(const PartialRead& read) {
    Node& loop = *read.reader;
    for (Node* attention : read.attentions) {
      if (decoding_.contains(attention->output())) continue;
      const Value keys = FirstCacheBehind(builder_, loop, attention->inputs[1]);
      const Value values = FirstCacheBehind(builder_, loop, attention->inputs[2]);
      decoding_[attention->output()] = {&loop, bounds_.Of(keys), bounds_.PeakOf({keys, values})};
    }
  }

  // A new variable of the loop: how many first positions of the caches hold what they should, once
  // the update has run. An update that leaves a gap adds none.
  Value FilledPositions(Node& loop, const Node& update) {
    const Dim length = update.inputs[1]->dim(1);
    Value& filled = filled_[{&loop, update.inputs[2], length}];
    if (filled) return filled;
    const int port = builder_.AddState(loop, attended_.leading, attended_.leading);
    const Value before = loop.bodies[0]->state->output(port);
    const Value start = PositionOf(builder_, update);
    const Value end = builder_.Apply(IntegerKind::kAdd, {start, builder_.Integer(length)});
    filled = builder_.Apply(IntegerKind::kSelect,
                            {builder_.Apply(IntegerKind::kLessEqual, {start, before}),
                             builder_.Apply(IntegerKind::kMaximum, {before, end}), before});
    builder_.SetInput(loop, loop.inputs.size() - 1, filled);
    return filled;
  }

  void AttendToFirstKeys(Node& node, const Cache& cache) {
    builder_.SetContext(node.name, node.scope);
    schema::Attention attention = *As<schema::Attention>(node);
    attention.keys = Keys::kFirst;
    Values inputs = node.inputs;
    inputs.insert(inputs.end(),
                  {FilledPositions(*cache.loop, UpdateBehind(builder_, node.inputs[1])),
                   cache.key_bound, cache.peak});
    Rebuild(node, attention, inputs);
  }

  Builder& builder_;
  const RowWiseGroup& group_;
  Bounds bounds_;
  std::unordered_map<const Node*, const RowWiseGroup::Member*> members_;
  std::set<Value> lacking_keys_;  // The Attentions whose keys and values will be packed.
  RowChoice picked_;
  RowChoice attended_;               // With all the keys that are seen.
  std::map<Value, Cache> decoding_;  // By the Attentions.
  std::map<std::tuple<const Node*, Value, Dim>, Value> filled_;
  std::vector<std::pair<Node*, Node*>> heirs_;
};

}  // namespace

void SkipPadding(Builder& builder) {
  // Enough for the encoders of any model, and it keeps the time linear.
  constexpr int kMostGroups = 16;
  const auto newest = static_cast<int>(builder.nodes().size());
  const auto pack = [&](const RowWiseGroup& group) { return GroupPacker(builder, group).Run(); };
  // Each rewrite may change what the other groups read, and who reads them.
  for (int round = 0; round < kMostGroups; ++round) {
    if (std::ranges::none_of(FindRowWiseGroups(builder, newest), pack)) break;
  }
  builder.SetContext({}, builder.top());
}

}  // namespace zentf::rules
