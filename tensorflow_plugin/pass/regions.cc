#include "tensorflow_plugin/pass/regions.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "engine/base/settings.h"

namespace zentf::pass {
namespace {

using namespace lowering;
using graphdef::Port;
using graphdef::StockNode;

class DisjointSets {
 public:
  explicit DisjointSets(size_t size) : parents_(size) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }
  int Find(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }
  void Join(int a, int b) { parents_[Find(a)] = Find(b); }

 private:
  std::vector<int> parents_;
};

// Visits the edges that come into an entry, without those of a loop's next iteration.
template <typename Visit>
void ForEachInput(const Facts& facts, const Survey& survey, int entry, const Visit& visit) {
  for (const int node : survey.entries()[entry].nodes) {
    for (const Port input : facts.graph()[node].inputs) {
      if (survey.EntryOf(input.node) < entry) visit(input, survey.EntryOf(input.node));
    }
  }
}

bool IsSwitch(const StockNode& node) { return node.op.find("Switch") != std::string::npos; }

class Partition {
 public:
  Partition(const Facts& facts, const Survey& survey)
      : facts_(facts), survey_(survey), entries_(survey.entries()), class_(entries_.size(), -1) {
    ClassifyByGates();
    SinkIntoReaders();
  }

  std::vector<Region> ConnectedRegions() const {
    DisjointSets sets(entries_.size());
    for (int entry = 0; entry < size(); ++entry) {
      if (class_[entry] < 0) continue;
      ForEachInput(facts_, survey_, entry, [&](Port /*input*/, int producer) {
        if (class_[producer] == class_[entry]) sets.Join(producer, entry);
      });
    }
    std::map<int, Region> regions;
    for (int entry = 0; entry < size(); ++entry) {
      if (class_[entry] >= 0) regions[sets.Find(entry)].push_back(entry);
    }
    std::vector<Region> worthwhile;
    for (auto& [root, region] : regions) {
      if (IsWorthwhile(region)) worthwhile.push_back(WithShared(std::move(region)));
    }
    return worthwhile;
  }

 private:
  // An entry that a node depends on, and for a Switch which output.
  using Gates = std::set<std::pair<int, int>>;
  // A larger set is replaced by a gate of its own, to keep the time linear.
  static constexpr size_t kMaxGates = 16;

  int size() const { return static_cast<int>(entries_.size()); }
  const StockNode& Head(int entry) const { return facts_.graph()[entries_[entry].nodes[0]]; }
  bool IsOwned(int entry) const { return entries_[entry].runnable && !entries_[entry].shared; }

  // Such a node never blocks, and is dead only if an input is, so it is no gate itself.
  bool IsTransparent(int entry) const {
    if (entries_[entry].runnable) return entries_[entry].shared;
    bool transparent = !facts_[entries_[entry].nodes[0]].may_be_fed &&
                       Head(entry).Is({"_Arg", "Const", "VarHandleOp", "ReadVariableOp",
                                       "VariableV2", "DisableCopyOnRead", "Identity", "NoOp"});
    ForEachInput(facts_, survey_, entry,
                 [&](Port /*input*/, int producer) { transparent &= !IsOwned(producer); });
    return transparent;
  }

  void ClassifyByGates() {
    std::map<std::pair<Gates, std::string_view>, int> classes;
    std::vector<const Gates*> gates_of(entries_.size());
    for (int entry = 0; entry < size(); ++entry) {
      if (!IsOwned(entry) && !IsTransparent(entry)) continue;
      const std::string_view device = Head(entry).device;
      Gates gates;
      ForEachInput(facts_, survey_, entry, [&](Port input, int producer) {
        const StockNode& node = facts_.graph()[input.node];
        const bool cut =
            IsOwned(producer) && (facts_[input.node].may_be_fed || node.device != device);
        if (gates_of[producer] && !cut) {
          gates.insert(gates_of[producer]->begin(), gates_of[producer]->end());
        } else {
          gates.emplace(producer, IsSwitch(node) ? input.index : 0);
        }
      });
      if (gates.size() > kMaxGates) gates = {{entry, -2}};
      const auto known = classes.emplace(std::pair(std::move(gates), device), classes.size()).first;
      gates_of[entry] = &known->first.first;
      if (IsOwned(entry)) class_[entry] = known->second;
    }
  }

  std::vector<bool> FindBelowSwitches() const {
    std::vector<bool> below(entries_.size());
    for (int entry = 0; entry < size(); ++entry) {
      ForEachInput(facts_, survey_, entry, [&](Port input, int producer) {
        if (below[producer] || IsSwitch(facts_.graph()[input.node])) below[entry] = true;
      });
    }
    return below;
  }

  // A function's end waits for each of its lookups. It can as well wait for the region that reads
  // them, unless that may be dead.
  void SinkIntoReaders() {
    const std::vector<bool> below_switch = FindBelowSwitches();
    std::vector<bool> leads_to_work(entries_.size());
    std::set<int> mortal;
    for (int entry = 0; entry < size(); ++entry) {
      if (below_switch[entry]) mortal.insert(class_[entry]);
    }
    for (int entry = size() - 1; entry >= 0; --entry) {
      if (class_[entry] >= 0) Sink(entry, leads_to_work, mortal);
      if (class_[entry] >= 0 || !Head(entry).Is({"Identity", "IdentityN", "NoOp", "_Retval"}))
        leads_to_work[entry] = true;
      if (leads_to_work[entry])
        ForEachInput(facts_, survey_, entry, [&](Port, int from) { leads_to_work[from] = true; });
    }
  }

  void Sink(int entry, const std::vector<bool>& leads_to_work, const std::set<int>& mortal) {
    std::set<int> readers;
    bool awaited = false;
    // A list's last reader stays with the loop that fills the list.
    bool pinned = Head(entry).Is({"TensorListStack", "TensorListGetItem"});
    for (const int node : entries_[entry].nodes) {
      pinned |= facts_[node].fetched;
      for (const graphdef::Use use : facts_.graph()[node].uses) {
        const int reader = survey_.EntryOf(use.node);
        if (reader == entry) continue;
        pinned |= Head(reader).device != Head(entry).device;
        const bool waits = use.index == graphdef::kControl && !leads_to_work[reader];
        awaited |= waits;
        if (!waits) readers.insert(class_[reader]);
      }
    }
    const bool read_by_us = !readers.empty() && *readers.rbegin() >= 0;
    if (!read_by_us && Head(entry).Is({"Identity", "IdentityN", "NoOp"})) {
      class_[entry] = -1;
    } else if (read_by_us && readers.size() == 1 && !pinned &&
               !(awaited && mortal.contains(*readers.begin()))) {
      class_[entry] = *readers.begin();
    }
  }

  bool IsWorthwhile(const Region& region) const {
    int formulas = 0;
    for (const int entry : region) {
      if (entries_[entry].costly) return true;
      formulas += entries_[entry].formulas;
    }
    return formulas >= 2 && Enabled(Feature::kElementwise);
  }

  Region WithShared(Region region) const {
    const std::string_view device = Head(region[0]).device;
    std::set<int> copied;
    for (size_t i = 0; i < region.size(); ++i) {
      ForEachInput(facts_, survey_, region[i], [&](Port /*input*/, int producer) {
        if (entries_[producer].shared && Head(producer).device == device &&
            copied.insert(producer).second) {
          region.push_back(producer);
        }
      });
    }
    std::sort(region.begin(), region.end());
    return region;
  }

  const Facts& facts_;
  const Survey& survey_;
  const std::vector<Entry>& entries_;
  std::vector<int> class_;  // -1 for what stays with TensorFlow, and for shared entries.
};

}  // namespace

std::vector<Region> FindRegions(const Facts& facts, const Survey& survey) {
  return Partition(facts, survey).ConnectedRegions();
}

void BarEscapingLists(const Facts& facts, Survey& survey, const std::vector<Region>& regions,
                      Bars& bars) {
  const std::vector<Entry>& entries = survey.entries();
  std::vector<int> region_of(entries.size(), -1);
  for (size_t i = 0; i < regions.size(); ++i) {
    for (const int entry : regions[i]) region_of[entry] = static_cast<int>(i);
  }
  DisjointSets lists(entries.size());
  std::vector<int> escaping;
  for (int entry = 0; entry < std::ssize(entries); ++entry) {
    ForEachInput(facts, survey, entry, [&](Port input, int producer) {
      if (entries[producer].shared || !survey.IsList(input)) return;
      lists.Join(producer, entry);
      if (region_of[producer] != region_of[entry]) escaping.push_back(producer);
    });
  }
  std::vector<bool> bad(entries.size());
  for (const int entry : escaping) bad[lists.Find(entry)] = true;
  for (int entry = 0; entry < std::ssize(entries); ++entry) {
    if (!bad[lists.Find(entry)]) continue;
    for (const int node : entries[entry].nodes) {
      // What a barred loop holds may still form regions.
      if (!entries[entry].unit.is_frame || facts.graph()[node].op == "LoopCond") {
        bars.emplace(node, Refusal(Code::kBoundary, "TensorFlow reads one of its lists"));
      }
    }
  }
}

}  // namespace zentf::pass
