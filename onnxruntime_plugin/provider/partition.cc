// Each node has a *stage*. A run goes through the region of stage 0, then ONNX Runtime's nodes of
// stage 0, then the region of stage 1, and so on. So there can be no cycle between regions:
//
//   Conv(0) -> Relu(0) -> LRN(0, ONNX Runtime's) -> Conv(1) -> Add(1)
//                    \-------------------------------------/
//
// A node of ours goes as late as its readers allow. That puts the arithmetic on weights and on
// shapes into the region that needs it.
#include "onnxruntime_plugin/provider/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>
#include <unordered_map>

#include "onnxruntime_plugin/lowering/lowering.h"
#include "onnxruntime_plugin/provider/worth.h"

namespace zentf::onnx {
namespace {

using Sizes = std::vector<compiler::Graph::Size>;

class Partitioner {
 public:
  Partitioner(const Graph& graph, const compiler::Options& options, bool takes_all)
      : graph_(graph),
        options_(options),
        takes_all_(takes_all),
        count_(static_cast<int>(graph.nodes.size())),
        refusals_(count_),
        producers_(count_),
        readers_(count_) {
    for (int id = 0; id < count_; ++id) {
      for (const Tensor* input : graph.nodes[id].Reads()) {
        const auto found = producer_of_.find(input);
        if (found == producer_of_.end()) continue;
        producers_[id].push_back(found->second);
        readers_[found->second].push_back(id);
      }
      for (const Tensor* output : graph.nodes[id].outputs) producer_of_[output] = id;
    }
  }

  Partition Run() && {
    // A region sees less than the whole graph did. Each pass leaves out the nodes that need more.
    Survey();
    Partition partition;
    for (bool settled = false; !settled;) {
      LeaveQuantisersWithTheirOps();
      settled = true;
      partition.regions.clear();
      for (const auto& [stage, ids] : Stages()) {
        if (!Admit(ids)) {
          settled = false;
          continue;
        }
        partition.regions.emplace_back();
        for (const int id : ids) partition.regions.back().push_back(&graph_.nodes[id]);
      }
    }
    partition.refusals = std::move(refusals_);
    return partition;
  }

 private:
  bool IsOurs(int id) const { return !refusals_[id]; }
  bool Is(int id, std::string_view op) const { return graph_.nodes[id].op.ends_with(op); }

  // If the work is refused, that node stays.
  bool Tries(int id, FunctionRef<void()> work) {
    try {
      work();
      return true;
    } catch (const Refusal& refusal) {
      refusals_[id] = refusal;
      return false;
    }
  }

  bool TryLowering(Lowering& lowering, int id) {
    return Tries(id, [&] {
      Need(!graph_.nodes[id].is_assigned, Code::kPlacement, "another provider has taken it");
      lowering.Lower(graph_.nodes[id], lowering.graph().top());
    });
  }

  // Lowers the whole graph. That finds sizes which ONNX Runtime's own inference misses.
  void Survey() {
    compiler::Graph whole(options_);
    Lowering lowering(whole);
    std::map<ir::Dim, size_t> numbers;
    for (int id = 0; id < count_; ++id) {
      if (!TryLowering(lowering, id)) continue;
      for (const Tensor* output : graph_.nodes[id].outputs) {
        if (output == nullptr || !output->is_read || lowering.SumsIn(*output)) continue;
        const ir::Value value = lowering.ValueOf(*output);
        Sizes& sizes = surveyed_[output];
        for (int axis = 0; axis < value->rank(); ++axis) {
          const ir::Dim dim = value->dim(axis);
          sizes.push_back(
              dim.is_constant()
                  ? compiler::Graph::Size(dim.offset)
                  : StrCat("surveyed ", numbers.emplace(dim, numbers.size()).first->second));
        }
      }
    }
  }

  // ONNX Runtime turns DequantizeLinear -> op -> QuantizeLinear into one integer op if it has all
  // three. And a layer of ours must not get its weights from it, or it would pack them in each
  // call.
  void LeaveQuantisersWithTheirOps() {
    const Refusal with_neighbour(Code::kBoundary,
                                 "it forms one quantised op with a node that stays");
    const auto stays = [&](int id) { return !IsOurs(id); };
    for (bool changed = true; std::exchange(changed, false);) {
      for (int id = 0; id < count_; ++id) {
        const auto feeds_weights = [&](int producer) {
          return stays(producer) && Is(producer, "DequantizeLinear") &&
                 producers_[producer].empty() &&
                 graph_.nodes[producer].inputs.at(0)->source == Tensor::Source::kConstant;
        };
        const bool follows = std::ranges::any_of(producers_[id], feeds_weights) ||
                             (graph_.nodes[id].op == "QuantizeLinear" && !producers_[id].empty() &&
                              stays(producers_[id][0])) ||
                             (Is(id, "DequantizeLinear") && !readers_[id].empty() &&
                              std::ranges::all_of(readers_[id], stays));
        if (IsOurs(id) && follows) {
          refusals_[id] = with_neighbour;
          changed = true;
        }
      }
    }
  }

  // Our nodes, by their stages.
  std::map<int, std::vector<int>> Stages() const {
    std::vector<int> stages(count_);
    for (int id = 0; id < count_; ++id) {
      for (const int producer : producers_[id])
        stages[id] =
            std::max(stages[id], stages[producer] + (IsOurs(id) && !IsOurs(producer) ? 1 : 0));
    }
    for (int id = count_ - 1; id >= 0; --id) {
      if (!IsOurs(id) || readers_[id].empty()) continue;
      stages[id] = INT_MAX;
      for (const int reader : readers_[id]) stages[id] = std::min(stages[id], stages[reader]);
    }
    std::map<int, std::vector<int>> by_stage;
    for (int id = 0; id < count_; ++id) {
      if (IsOurs(id)) by_stage[stages[id]].push_back(id);
    }
    return by_stage;
  }

  // Whether these nodes can be a region. If not, it refuses at least one of them.
  bool Admit(const std::vector<int>& ids) {
    compiler::Graph region(options_);
    Lowering lowering(region);
    std::set<const Tensor*> present;
    for (const int id : ids) {
      present.insert(graph_.nodes[id].inputs.begin(), graph_.nodes[id].inputs.end());
    }
    std::set<const Tensor*> inside;
    bool all_lowered = true;
    for (const int id : ids) {
      const Node& node = graph_.nodes[id];
      for (const Tensor* input : node.Reads()) {
        const auto known = surveyed_.find(input);
        if (known != surveyed_.end() && inside.insert(input).second)
          lowering.Declare(*input, known->second);
      }
      // A fused node may get no input for what only a subgraph reads.
      const auto is_reachable = [&](const Tensor* captured) {
        return captured->source == Tensor::Source::kConstant || present.contains(captured);
      };
      if (!std::ranges::all_of(node.captures, is_reachable))
        refusals_[id] = Refusal(Code::kBoundary, "its body reads a tensor from outside the region");
      if (!IsOurs(id) || !TryLowering(lowering, id)) {
        all_lowered = false;
        continue;
      }
      present.insert(node.outputs.begin(), node.outputs.end());
      inside.insert(node.outputs.begin(), node.outputs.end());
    }
    if (!all_lowered) return false;
    ir::Values results;
    for (const int id : ids) {
      const auto is_outside = [&](int reader) { return !std::ranges::binary_search(ids, reader); };
      for (const Tensor* output : graph_.nodes[id].outputs) {
        if (output == nullptr || !output->is_read) continue;
        if (std::ranges::none_of(readers_[id], is_outside) &&
            std::ranges::count(graph_.outputs, output) == 0)
          continue;
        if (!Tries(id, [&] { results.push_back(lowering.ValueOf(*output)); })) return false;
      }
    }
    if (!results.empty() &&
        (takes_all_ || IsWorthTaking(region, results, std::cmp_equal(ids.size(), count_))))
      return true;
    for (const int id : ids)
      refusals_[id] = Refusal(Code::kTooCheap, "it is too cheap to gain alone");
    return false;
  }

  const Graph& graph_;
  const compiler::Options& options_;
  const bool takes_all_;
  const int count_;
  std::vector<std::optional<Refusal>> refusals_;
  std::unordered_map<const Tensor*, int> producer_of_;
  std::vector<std::vector<int>> producers_;
  std::vector<std::vector<int>> readers_;
  std::unordered_map<const Tensor*, Sizes> surveyed_;
};

}  // namespace

Partition Divide(const Graph& graph, const compiler::Options& options, bool takes_all) {
  return Partitioner(graph, options, takes_all).Run();
}

}  // namespace zentf::onnx
