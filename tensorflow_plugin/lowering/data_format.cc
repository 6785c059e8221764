#include <algorithm>

#include "engine/compose/layers.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {

using namespace ir;

DataFormat::DataFormat(const Call& call, int rank)
    : call_(call), rank_(rank), channels_first_(call.node.String("data_format").starts_with("NC")) {
  const std::string_view format = call.node.String("data_format", "NHWC");
  Need(format == "NHWC" || format == "NDHWC" || format == "NCHW" || format == "NCDHW",
       Code::kAttribute, StrCat("its data_format is ", format));
  Need(!channels_first_ || rank >= 2, kUnknownRank);
}

Value DataFormat::Enter(Value x) const {
  return channels_first_ ? compose::ToChannelsLast(call_.builder, x, rank_) : x;
}

Value DataFormat::Leave(Value result) const {
  return channels_first_ ? compose::ToChannelsFirst(call_.builder, result, rank_) : result;
}

std::vector<int64_t> DataFormat::PerAxis(std::string_view attribute, int width) const {
  std::vector<int64_t> entries = call_.node.Ints(attribute);
  if (channels_first_ && std::ssize(entries) == int64_t{rank_} * width)
    std::rotate(entries.begin() + width, entries.begin() + 2 * ptrdiff_t{width}, entries.end());
  return entries;
}

Value DataFormat::Sizes(Value sizes) const {
  if (!channels_first_) return sizes;
  Builder& builder = call_.builder;
  Values each = OutputsOf(builder.Add(schema::Unpack{0}, {sizes}, rank_));
  std::rotate(each.begin() + 1, each.begin() + 2, each.end());
  return builder.Canonical(builder.Add(schema::Pack{0}, each));
}

}  // namespace zentf::lowering
