// Changes a GraphDef field by field. Changing its bytes would nearly always break a length or a
// name, and so never get past the codec.
#include <algorithm>
#include <random>
#include <vector>

#include "tensorflow_plugin/graphdef/graph_def.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace zentf::test {
namespace {

using wire::Field;
using wire::Writer;

enum NodeField : uint8_t { kName = 1, kOp = 2, kInput = 3, kAttribute = 5 };

constexpr int64_t kEdgeCases[] = {INT64_MIN, INT32_MIN, -65,       64,
                                  255,       INT32_MAX, 1LL << 32, INT64_MAX};

// Empty if the bytes are not a message.
std::vector<Field> FieldsOf(std::string_view message) {
  std::vector<Field> fields;
  try {
    wire::Reader reader(message);
    for (Field field; reader.Next(field);) {
      if (field.number == 0) return {};
      fields.push_back(field);
    }
  } catch (const InvalidArgument&) {
    return {};
  }
  return fields;
}

const std::vector<std::string_view>& KnownOps() {
  static const std::vector<std::string_view> ops = [] {
    std::vector<std::string_view> all = {"Enter", "Exit", "Switch",  "Merge", "NextIteration",
                                         "Const", "_Arg", "_Retval", "Atan",  "Placeholder"};
    for (const auto family : lowering::StockOpFamilies()) {
      for (const lowering::StockOp& stock_op : family) all.push_back(stock_op.op);
    }
    return all;
  }();
  return ops;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  bool OneIn(int chances) { return Below(chances) == 0; }

  // Changes one node, or adds a changed copy of it. Gives nothing if there is no node.
  std::string ChangeGraph(std::string_view message) {
    try {
      nodes_ = graphdef::ReadGraphDef(message).nodes;
    } catch (const InvalidArgument&) {
      return "";
    }
    if (nodes_.empty()) return "";
    const graphdef::NodeDef& chosen = Any(nodes_);
    Writer graph;
    for (const graphdef::NodeDef& node : nodes_) {
      if (&node != &chosen) graphdef::AppendNode(graph, node.message);
    }
    graphdef::AppendNode(graph, OneIn(8) ? CopyAfter(chosen, graph) : ChangeNode(chosen));
    return graph.Release();
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }

  template <typename Range>
  auto Any(const Range& range) -> decltype(range[0]) {
    return range[Below(std::size(range))];
  }

  int64_t AnyInteger() { return OneIn(4) ? Any(kEdgeCases) : static_cast<int64_t>(Below(16)) - 5; }

  std::string AnyInput() {
    const std::string_view name = Any(nodes_).name;
    return OneIn(6) ? StrCat("^", name) : OneIn(8) ? StrCat(name, ":", Below(4)) : StrCat(name);
  }

  // Writes the node under a new name, and gives another node that reads it and takes its place.
  std::string CopyAfter(const graphdef::NodeDef& node, Writer& graph) {
    const std::string name = StrCat(OneIn(3) ? "fetch" : OneIn(4) ? "feed" : "c", Below(1000));
    std::vector<std::string> inputs(node.input_names.begin(), node.input_names.end());
    graphdef::AppendNode(graph, graphdef::NodeWriter(name, node).Inputs(inputs).message());
    const graphdef::NodeDef& model = Any(nodes_);
    inputs.assign(model.input_names.begin(), model.input_names.end());
    if (!inputs.empty()) inputs[Below(inputs.size())] = name;
    return graphdef::NodeWriter(node.name, model).Inputs(inputs).message();
  }

  std::string ChangeNode(const graphdef::NodeDef& node) {
    std::vector<std::string> inputs(node.input_names.begin(), node.input_names.end());
    const size_t kind = Below(12);
    if (kind == 0) inputs.push_back(AnyInput());
    if (kind == 1 && !inputs.empty()) inputs.erase(inputs.begin() + Below(inputs.size()));
    if (kind == 2) std::shuffle(inputs.begin(), inputs.end(), random_);
    if ((kind == 3 || kind == 4) && !inputs.empty()) inputs[Below(inputs.size())] = AnyInput();
    Writer changed;
    changed.Raw(
        graphdef::NodeWriter(node.name, kind == 5 ? Any(nodes_) : node).Inputs(inputs).message());
    if (kind == 6) changed.Bytes(kOp, Any(KnownOps()));  // The last occurrence counts.
    if (kind < 7) return changed.Release();

    // An attribute of its own, or of another node.
    const graphdef::NodeDef& donor = kind == 7 ? Any(nodes_) : node;
    if (donor.attributes.empty()) return changed.Release();
    const auto [key, value] = Any(donor.attributes);
    Writer result;
    for (const Field& field : FieldsOf(changed.str())) {
      const std::vector<Field> entry = FieldsOf(field.number == kAttribute ? field.bytes : "");
      if (entry.empty() || entry[0].bytes != key) result.Raw(field.whole);
    }
    const std::string fresh = kind == 7 ? std::string(value) : ChangeValue(value);
    return result.Bytes(kAttribute, Writer().Bytes(1, key).Bytes(2, fresh).str()).Release();
  }

  std::string ChangeValue(std::string_view bytes, int depth = 0) {
    const std::vector<Field> fields = FieldsOf(bytes);
    if (fields.empty() || depth > 4) return ChangeBytes(std::string(bytes));
    const Field& chosen = Any(fields);
    Writer message;
    for (const Field& field : fields) {
      if (&field != &chosen) {
        message.Raw(field.whole);
      } else if (OneIn(8)) {
        if (OneIn(2)) message.Raw(field.whole).Raw(field.whole);
      } else if (field.type == wire::Type::kBytes) {
        message.Bytes(field.number, ChangeValue(field.bytes, depth + 1));
      } else {
        message.Integer(field.number, field.type == wire::Type::kVarint ? AnyInteger() : random_());
      }
    }
    return message.Release();
  }

  // They may be text, packed varints or a tensor's elements.
  std::string ChangeBytes(std::string bytes) {
    const size_t size = bytes.size();
    if (size >= 4 && size % 4 == 0 && OneIn(2)) {
      const int64_t value = AnyInteger();
      const size_t width = size % 8 == 0 && OneIn(3) ? 8 : 4;
      std::memcpy(&bytes[Below(size / width) * width], &value, width);
    } else if (OneIn(2)) {
      const std::string varint = Writer().Integer(1, AnyInteger()).str().substr(1);
      bytes.replace(Below(size + 1), 1, varint);
    } else {
      bytes.resize(size + 4);
      bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, size + 4));
    }
    return bytes;
  }

  std::minstd_rand random_;
  std::vector<graphdef::NodeDef> nodes_;
};

}  // namespace
}  // namespace zentf::test

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  zentf::test::Mutator mutator(seed);
  const std::string changed = mutator.ChangeGraph({reinterpret_cast<const char*>(data), size});
  if (changed.empty() || changed.size() > most || mutator.OneIn(10)) {
    return LLVMFuzzerMutate(data, size, most);
  }
  return std::copy(changed.begin(), changed.end(), data) - data;
}
