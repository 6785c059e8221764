// The GraphDef codec.
#include <gtest/gtest.h>

#include <cstring>

#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tests/cpp/graph_maker.h"

namespace zentf::test {
namespace {

using namespace std::string_literals;
using wire::Writer;

TEST(Wire, ReadsAndWritesTheEncodingOfTheSpecification) {
  const std::string bytes =
      "\x08\x96\x01\x12\x02hi\xf8\x07\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
  EXPECT_EQ(Writer().Integer(1, 150).Bytes(2, "hi").Integer(127, -1).str(), bytes);
  const std::string message = bytes + "\x1d\x01\x02\x03\x04\x21\x01\0\0\0\0\0\0\x80"s;
  wire::Reader reader(message);
  std::string text;
  for (wire::Field f; reader.Next(f);) text += StrCat(f.number, "=", f.integer, f.bytes, " ");
  EXPECT_EQ(text, "1=150 2=0hi 127=18446744073709551615 3=67305985 4=9223372036854775809 ");
}

TEST(GraphDef, RejectsMalformedMessages) {
  for (const std::string& bytes : {
           "\x80"s,                                          // A tag that does not end.
           "\x0a\x05no"s,                                    // A length beyond the end.
           "\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"s,  // One that would wrap round.
           "\x08" + std::string(11, '\x80'),                 // A varint of 11 bytes.
           "\x0d\x01\x02"s,                                  // Half a fixed32.
           "\x0e\x01"s,                                      // Wire type 6.
           "\x0a\x02\x0a\x09"s,                              // A fault inside a node.
       }) {
    EXPECT_THROW(graphdef::ReadGraphDef(bytes), InvalidArgument) << testing::PrintToString(bytes);
  }
}

TEST(GraphDef, RejectsEveryCutInsideANode) {
  GraphMaker maker;
  maker.Argument({-1, 300});
  const std::string& whole = maker.graph.str();
  for (size_t size = 1; size < whole.size(); ++size) {
    const std::vector<char> cut(whole.begin(), whole.begin() + size);  // For AddressSanitizer.
    EXPECT_THROW(graphdef::ReadGraphDef({cut.data(), size}), InvalidArgument) << size;
  }
}

TEST(GraphDef, RejectsEdgesThatLeadNowhere) {
  for (const GraphMaker::Names& inputs : std::vector<GraphMaker::Names>{
           {"n7"}, {""}, {"^"}, {"n0:"}, {"n0:-1"}, {"n0:1x"}, {"n0:99999999999"}, {"^n0", "n0"}}) {
    GraphMaker maker;
    maker.Argument({});
    maker.Op("Relu", inputs);
    EXPECT_THROW(graphdef::StockGraph{maker.graph.str()}, InvalidArgument) << inputs[0];
  }
  GraphMaker maker;
  maker.Argument({});
  EXPECT_THROW(graphdef::StockGraph{maker.graph.str() + maker.graph.str()}, InvalidArgument);
}

TEST(GraphDef, ReadsAttributes) {
  GraphMaker maker;
  maker.Op("Op", {},
           {{"int", attr::Int(-3)},
            {"zero", attr::Int(0)},
            {"float", "\x25\0\0\xc0\x3f"s},
            {"text", attr::String("SAME")},
            {"ints", attr::Ints({1, -2})},
            {"packed", "\x0a\x05\x1a\x03\x01\xac\x02"},
            {"shapes", attr::Shapes({-1, 0, 5})},
            {"unranked", "\x3a\x02\x18\x01"}});
  const graphdef::NodeDef node = graphdef::ReadGraphDef(maker.graph.str()).nodes.at(0);
  EXPECT_EQ(node.device, kCpu);
  EXPECT_EQ(node.Int("int"), -3);
  EXPECT_EQ(node.Int("zero", 9), 0);
  EXPECT_EQ(node.Int("absent", 9), 9);
  EXPECT_EQ(node.Int("text", 9), 9);
  EXPECT_EQ(node.Float("float", 0), 1.5F);
  EXPECT_EQ(node.String("text"), "SAME");
  EXPECT_EQ(node.Type("T"), DType::kFloat);
  EXPECT_EQ(node.Ints("ints"), (std::vector<int64_t>{1, -2}));
  EXPECT_EQ(node.Ints("packed"), (std::vector<int64_t>{1, 300}));
  EXPECT_EQ(node.Shape("shapes"), (std::vector<int64_t>{-1, 0, 5}));
  EXPECT_EQ(node.Shape("unranked"), std::nullopt);
}

std::optional<std::vector<int32_t>> ReadInt32s(const std::vector<int64_t>& shape,
                                               const std::string& elements) {
  const std::string tensor = Writer().Integer(1, 3).Bytes(2, ShapeProto(shape)).Raw(elements).str();
  const std::optional<schema::Constant> constant = graphdef::ReadConstant(tensor, 8);
  if (!constant) return std::nullopt;
  const auto* first = reinterpret_cast<const int32_t*>(constant->bytes.data());
  return std::vector(first, first + constant->bytes.size() / 4);
}

TEST(GraphDef, ReadsEachSpellingOfAConstant) {
  EXPECT_EQ(ReadInt32s({2}, Writer().Bytes(4, "\1\0\0\0\2\0\0\0"s).str()), std::vector({1, 2}));
  EXPECT_EQ(ReadInt32s({2}, Writer().Bytes(7, "\1\2").str()), std::vector({1, 2}));
  EXPECT_EQ(ReadInt32s({3}, Writer().Integer(7, 5).Integer(7, -1).str()), std::vector({5, -1, -1}));
  EXPECT_EQ(ReadInt32s({1, 2}, ""), std::vector({0, 0}));
  EXPECT_EQ(ReadInt32s({0}, ""), std::vector<int32_t>());
}

TEST(GraphDef, LeavesConstantsThatAreLargeOrInconsistent) {
  EXPECT_EQ(ReadInt32s({3, 3}, ""), std::nullopt);
  EXPECT_EQ(ReadInt32s({-1}, ""), std::nullopt);
  EXPECT_EQ(ReadInt32s({int64_t{1} << 32, int64_t{1} << 32}, ""), std::nullopt);
  EXPECT_EQ(ReadInt32s({2}, Writer().Bytes(4, "short").str()), std::nullopt);
}

}  // namespace
}  // namespace zentf::test
