#include "tensorflow_plugin/pass/splice.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "engine/schema/codec.h"
#include "tensorflow_plugin/pass/seeds.h"

namespace zentf::pass {
namespace {

using namespace graphdef;
using namespace ir;
using namespace lowering;
using Names = std::vector<std::string>;

std::string OutputName(std::string_view node, size_t index) {
  return index == 0 ? std::string(node) : StrCat(node, ":", index);
}

std::string ControlOn(std::string_view output) {
  return StrCat("^", output.substr(0, output.find(':')));
}

NodeWriter RegionNode(std::string_view name, std::string_view device, const schema::Module& region,
                      std::span<const DType> inputs, std::span<const DType> outputs) {
  NodeWriter node(name, region_op::kName, device);
  node.Types(region_op::kInputTypesAttr, inputs)
      .Types(region_op::kOutputTypesAttr, outputs)
      .String(region_op::kProgramAttr, schema::Encode(region));
  return node;
}

void AddWiring(NodeWriter& node, const region_op::Wiring& wiring) {
  std::vector<int64_t> feeds;
  for (const auto [kind, index] : wiring.feeds)
    feeds.insert(feeds.end(), {static_cast<int64_t>(kind), index});
  node.Int(region_op::kMarkAttr, wiring.mark)
      .Ints(region_op::kFeedsAttr, feeds)
      .Ints(region_op::kResultsAttr,
            std::vector<int64_t>(wiring.results.begin(), wiring.results.end()));
}

bool DerivesFrom(const schema::Module& region, size_t input) {
  const auto derives = [&](const schema::Step& step) {
    return std::holds_alternative<schema::Weights>(step.operation) &&
           std::ranges::count(step.inputs, static_cast<int32_t>(input)) > 0;
  };
  return std::ranges::any_of(region.versions, [&](const schema::Version& version) {
    return std::ranges::any_of(version.program.steps, derives);
  });
}

// The variables of which some node reads the whole value.
std::unordered_set<int> VariablesReadWhole(const Facts& facts) {
  std::unordered_set<int> variables;
  for (int id = 0; id < facts.graph().size(); ++id) {
    const StockNode& node = facts.graph()[id];
    if (!node.Is({"ReadVariableOp", "_ReadVariablesOp"})) continue;
    for (int i = 0; i < node.data_inputs; ++i)
      variables.insert(facts[node.inputs[i].node].variable);
  }
  return variables;
}

class Splicer {
 public:
  Splicer(const Facts& facts, const Survey& survey, const std::vector<CompiledRegion>& regions)
      : facts_(facts),
        graph_(facts.graph()),
        survey_(survey),
        regions_(regions),
        read_whole_(VariablesReadWhole(facts)),
        taken_(graph_.size()),
        referenced_(graph_.size()),
        stand_in_(graph_.size()) {}

  Spliced Run() {
    Names names;
    for (const CompiledRegion& region : regions_) names.push_back(Announce(region));
    MergeReads();
    for (size_t i = 0; i < regions_.size(); ++i) {
      const CompiledRegion& region = regions_[i];
      Names inputs = ProvideInputs(region, names[i]);
      region.seeds.empty() ? AddRegion(region, names[i], inputs, {})
                           : AddRegionWithSeeds(region, names[i], std::move(inputs));
    }

    // Readers come first, so that it is known whether anything still needs a shared node.
    Names rewired(graph_.size());
    for (auto id = graph_.order().rbegin(); id != graph_.order().rend(); ++id) {
      if (!taken_[*id] && stand_in_[*id].empty() && !Drop(*id)) rewired[*id] = Rewire(*id);
    }
    wire::Writer graph;
    for (int id = 0; id < graph_.size(); ++id) {
      if (taken_[id] || !stand_in_[id].empty()) continue;
      AppendNode(graph, rewired[id].empty() ? graph_[id].message : rewired[id]);
    }
    for (int id = 0; id < graph_.size(); ++id) taken_[id] = taken_[id] || survey_.Reclaims(id);
    graph.Raw(added_.str());
    for (const std::string_view field : graph_.other_fields()) graph.Raw(field);
    return {graph.Release(), std::move(taken_)};
  }

 private:
  std::string NewName(const std::string& wanted) {
    std::string name = wanted;
    while (graph_.Find(name) >= 0 || !new_names_.insert(name).second) {
      name = StrCat(wanted, "_", ++clashes_);
    }
    return name;
  }

  void Add(const NodeWriter& node) { AppendNode(added_, node.message()); }

  // What a reader of the port must name now.
  std::string NameOf(Port port) {
    const bool moved = !stand_in_[port.node].empty() && !facts_[port.node].fetched;
    if (moved) return port.index == kControl ? ControlOn(stand_in_[port.node]) : outputs_.at(port);
    referenced_[port.node] = true;
    const std::string_view name = graph_[port.node].name;
    return port.index == kControl ? ControlOn(name) : OutputName(name, port.index);
  }

  std::string Announce(const CompiledRegion& region) {
    const std::string name = NewName(StrCat(graph_[region.nodes.back()].name, "/zentf"));
    for (size_t i = 0; i < region.results.size(); ++i) {
      outputs_[region.results[i]] = OutputName(name, i);
    }
    for (const int id : region.nodes) {
      const StockNode& node = graph_[id];
      taken_[id] = true;
      stand_in_[id] = name;
      if (facts_[id].preserved && !facts_[id].fetched) {
        Add(NodeWriter(node.name, "NoOp", node.device).Inputs(Names{ControlOn(name)}));
      }
    }

    for (size_t i = 0; i < region.results.size(); ++i) {
      const StockNode& node = graph_[region.results[i].node];
      if (!facts_[region.results[i].node].fetched) continue;
      Add(NodeWriter(node.name, "Identity", node.device)
              .Inputs(Names{OutputName(name, i)})
              .Type("T", region.result_types[i]));
    }
    return name;
  }

  void AddReads(const std::string& name, std::string_view device, const Names& inputs,
                const std::vector<DType>& dtypes) {
    Add(NodeWriter(name, "_ReadVariablesOp", device)
            .Inputs(inputs)
            .Int("N", std::ssize(dtypes))
            .Types("dtypes", dtypes));
  }

  // The executor takes longer over a node than a read does, and a model has hundreds of them.
  void MergeReads() {
    std::map<std::string_view, std::set<int>> by_device;
    for (const CompiledRegion& region : regions_) {
      for (const auto [kind, port] : region.inputs) {
        const StockNode& node = graph_[port.node];
        const NodeFacts& facts = facts_[port.node];
        if (kind == InputSource::Kind::kTensor && node.op == "ReadVariableOp" && facts.source &&
            facts.weight && !facts.preserved && !facts.obstacle && !node.has_controls() &&
            // A handle that waits for another read would wait for the merged node itself.
            graph_[facts_[node.inputs[0].node].variable].inputs.empty() &&
            std::all_of(node.uses.begin(), node.uses.end(),
                        [](Use use) { return use.index <= 0; })) {
          by_device[node.device].insert(port.node);
        }
      }
    }
    for (const auto& [device, reads] : by_device) {
      if (reads.size() < 2) continue;
      const std::string name = NewName("zentf/reads");
      Names handles;
      std::vector<DType> dtypes;
      for (const int id : reads) {
        outputs_[{id, 0}] = OutputName(name, handles.size());
        stand_in_[id] = name;
        handles.push_back(NameOf({facts_[graph_[id].inputs[0].node].variable, 0}));
        dtypes.push_back(graph_[id].Type("dtype"));
      }
      AddReads(name, device, handles, dtypes);
    }
  }

  // New reads happen no earlier than the nodes that they replace could have run.
  Names GatesOf(const CompiledRegion& region) {
    Names gates;
    const auto note = [&](int node) {
      if (!facts_[node].source && !facts_[node].may_be_fed)
        gates.push_back(NameOf({node, kControl}));
    };
    for (const int node : region.controls) note(node);
    for (const InputSource& source : region.inputs) {
      if (source.kind != InputSource::Kind::kConstant) note(source.port.node);
    }
    return gates;
  }

  std::string_view DeviceOf(const CompiledRegion& region) const {
    return graph_[region.nodes[0]].device;
  }

  // A sparse op, such as one ResourceGather anywhere, puts a variable in copy-on-read mode. Then
  // each read copies it, and sparse updates are written in place. A region can take the handle of
  // such a table and gather from it in either mode.
  //
  // The mode must be cleared instead if the table is also read whole or something derived from it
  // is kept, or if its elements may be ids, which must not change once they are checked. That is
  // the last resort: the next sparse op then copies the table, and it is safe only because we
  // replace one of TensorFlow's kernels (tf_ops/slice_assign.cc).
  bool TakesHandle(const CompiledRegion& region, size_t input) const {
    const auto [kind, port] = region.inputs[input];
    return kind == InputSource::Kind::kTable && !read_whole_.contains(facts_[port.node].variable) &&
           !IsIntegral(region.input_types[input]) && !DerivesFrom(region.module, input) &&
           std::ranges::count(region.reservation_inputs, input) == 0;
  }

  // Adds the nodes behind the inputs that the stock graph does not have. Seeds get no name yet.
  Names ProvideInputs(const CompiledRegion& region, const std::string& name) {
    const std::string_view device = DeviceOf(region);
    const auto is_new = [](const InputSource& source) {
      return source.kind != InputSource::Kind::kTensor;
    };
    const bool any_new = std::any_of(region.inputs.begin(), region.inputs.end(), is_new);
    const Names gates = any_new ? GatesOf(region) : Names();
    const std::string reads = NewName(name + "/reads");
    Names inputs, handles, after = gates;
    std::vector<DType> dtypes;
    for (const auto [kind, port] : region.inputs) {
      const bool takes_handle = TakesHandle(region, inputs.size());
      if (kind == InputSource::Kind::kTensor || takes_handle) {
        inputs.push_back(NameOf(port));
      } else if (kind == InputSource::Kind::kConstant) {
        inputs.push_back(NewName(name + "/constant"));
        Add(NodeWriter(inputs.back(), graph_[port.node]).Inputs(gates));
      } else if (std::ranges::count(region.seeds, port) > 0) {
        inputs.emplace_back();
      } else {
        dtypes.push_back(region.input_types[inputs.size()]);
        inputs.push_back(OutputName(reads, handles.size()));
        handles.push_back(NameOf(port));
      }
      if (kind == InputSource::Kind::kTable && !takes_handle) {
        const std::string sharing = NewName(name + "/share");
        Add(NodeWriter(sharing, "DisableCopyOnRead", device)
                .Inputs(Names{handles.back()})
                .Inputs(gates));
        after.push_back(ControlOn(sharing));
      }
    }
    handles.insert(handles.end(), after.begin(), after.end());
    if (!dtypes.empty()) AddReads(reads, device, handles, dtypes);
    return inputs;
  }

  // Reserves the seeds, runs the region, and gives back the seeds that it has not used. Whatever
  // waited for a node of the region now waits for all three.
  void AddRegionWithSeeds(const CompiledRegion& region, const std::string& name, Names inputs) {
    const std::string_view device = DeviceOf(region);
    const std::vector<DType>& dtypes = region.result_types;
    const size_t first_seed = region.results.size();

    const std::string most = NewName(name + "/reservation"), run = NewName(name + "/run");
    Names operands = GatesOf(region);
    std::vector<DType> operand_types;
    for (const size_t input : region.reservation_inputs) {
      operands.push_back(inputs[input]);
      operand_types.push_back(region.input_types[input]);
    }
    const auto seed_types = std::span(dtypes).subspan(first_seed, region.seeds.size());
    Add(RegionNode(most, device, region.reservation, operand_types, seed_types).Inputs(operands));

    Names reserved, outputs;
    for (size_t i = 0; i < first_seed; ++i) outputs.push_back(OutputName(run, i));
    const auto new_name = [&](std::string_view op) { return NewName(StrCat(name, "/", op)); };
    for (size_t i = 0; i < region.seeds.size(); ++i) {
      const Reservation reservation =
          ReserveSeeds(added_, new_name,
                       {device, NameOf(region.seeds[i]), seed_types[i], OutputName(most, i),
                        OutputName(run, first_seed + i)});
      const InputSource read = {InputSource::Kind::kRead, region.seeds[i]};
      inputs[std::ranges::find(region.inputs, read) - region.inputs.begin()] = reservation.first;
      reserved.push_back(ControlOn(reservation.made));
      outputs.push_back(ControlOn(reservation.settled));
    }
    AddRegion(region, run, inputs, std::move(reserved));
    Add(NodeWriter(name, "IdentityN", device)
            .Inputs(outputs)
            .Types("T", std::span(dtypes).first(first_seed)));
  }

  void AddRegion(const CompiledRegion& region, const std::string& name, const Names& values,
                 Names controls) {
    std::unordered_set<std::string> implied;
    for (const std::string& input : values) implied.insert(ControlOn(input));
    for (const int node : region.controls) {
      std::string control = NameOf({node, kControl});
      if (implied.insert(control).second) controls.push_back(std::move(control));
    }

    std::vector<DType> input_types, table_types;
    for (size_t input = 0; input < values.size(); ++input) {
      const bool takes_handle = TakesHandle(region, input);
      input_types.push_back(takes_handle ? kResourceDType : region.input_types[input]);
      if (takes_handle) table_types.push_back(region.input_types[input]);
    }
    // A state that is computed whole costs nothing to assign.
    Names handles;
    std::vector<int64_t> in_place;
    for (int64_t i = 0; i < std::ssize(region.assignments); ++i) {
      if (!IsUpdatedInParts(region.module.versions[0].program, region.module.states[i])) continue;
      handles.push_back(NameOf(graph_[region.assignments[i]].inputs[0]));
      input_types.push_back(kResourceDType);
      in_place.push_back(i);
    }
    NodeWriter node =
        RegionNode(name, DeviceOf(region), region.module, input_types, region.result_types);
    node.Types(region_op::kTableTypesAttr, table_types).Ints(region_op::kInPlaceAttr, in_place);
    node.Inputs(values).Inputs(handles).Inputs(controls);
    if (region.wiring.mark != 0) AddWiring(node, region.wiring);
    Add(node);
  }

  // Takes out a node without effects, all of whose readers have gone into regions.
  bool Drop(int id) {
    const StockNode& node = graph_[id];
    const bool pure = survey_.entries()[survey_.EntryOf(id)].shared ||
                      (facts_[id].source && node.Is({"Const", "Identity"}));
    taken_[id] = pure && !referenced_[id] && !node.uses.empty() && !facts_[id].preserved;
    return taken_[id];
  }

  // Empty if the node can stay as it is.
  std::string Rewire(int id) {
    const StockNode& node = graph_[id];
    Names inputs;
    bool changed = false;
    for (const Port input : node.inputs) {
      inputs.push_back(NameOf(input));
      changed |= !stand_in_[input.node].empty() && !facts_[input.node].fetched;
    }
    if (survey_.Reclaims(id)) {  // Of two entries for one attribute, the last counts.
      return NodeWriter(node.name, node).Inputs(inputs).Bool("_XlaMustCompile", false).message();
    }
    return changed ? NodeWriter(node.name, node).Inputs(inputs).message() : "";
  }

  const Facts& facts_;
  const StockGraph& graph_;
  const Survey& survey_;
  const std::vector<CompiledRegion>& regions_;
  const std::unordered_set<int> read_whole_;
  std::vector<bool> taken_;
  std::vector<bool> referenced_;
  Names stand_in_;  // The new node that does a node's work.
  std::map<Port, std::string> outputs_;
  std::unordered_set<std::string> new_names_;
  int clashes_ = 0;
  wire::Writer added_;
};

}  // namespace

Spliced Splice(const Facts& facts, const Survey& survey,
               const std::vector<CompiledRegion>& regions) {
  return Splicer(facts, survey, regions).Run();
}

}  // namespace zentf::pass
