#include "tensorflow_plugin/pass/pieces.h"

#include <algorithm>
#include <unordered_map>

namespace zentf::pass {

std::vector<Piece> CutIntoPieces(const schema::Region& region, const std::vector<DType>& dtypes,
                                 bool cut) {
  const schema::Program& whole = region.versions[0].program;
  const size_t count = whole.steps.size();
  std::vector<size_t> last_read(dtypes.size());
  size_t last_fused = 0;
  for (size_t i = 0; i < count; ++i) {
    for (const int32_t value : whole.steps[i].inputs) last_read[value] = i;
    if (IsFused(whole.steps[i].operation)) last_fused = i;
  }
  for (const int32_t value : whole.results) last_read[value] = count;

  std::vector<Piece> pieces;
  int32_t next = whole.inputs;
  for (size_t begin = 0; pieces.empty() || begin < count;) {
    // A list or a packed matrix cannot cross a cut.
    size_t end = begin;
    const int32_t first = next;
    for (size_t listed = 0; end < count;) {
      const schema::Step& step = whole.steps[end++];
      for (const int32_t stop = next + step.outputs; next < stop; ++next) {
        if (!IsPlain(dtypes[next])) listed = std::max(listed, last_read[next]);
      }
      if (cut && IsFused(step.operation) && listed < end && end <= last_fused) break;
    }

    Piece& piece = pieces.emplace_back();
    std::unordered_map<int32_t, int32_t> places;
    const auto take = [&](int32_t value) {
      if (value < first && places.emplace(value, places.size()).second)
        piece.inputs.push_back(value);
    };
    for (int32_t value = 0; begin == 0 && value < first; ++value) take(value);
    for (size_t i = begin; i < end; ++i) {
      std::for_each(whole.steps[i].inputs.begin(), whole.steps[i].inputs.end(), take);
    }
    for (int32_t value = first; value < next; ++value) {
      if (last_read[value] >= end) piece.outputs.push_back(value);
    }
    if (end == count) piece.outputs = whole.results;
    std::for_each(piece.outputs.begin(), piece.outputs.end(), take);

    piece.region.versions.resize(1);
    if (begin == 0) piece.region.versions[0].assumptions = region.versions[0].assumptions;
    schema::Program& program = piece.region.versions[0].program;
    program = {static_cast<int32_t>(places.size()),
               {whole.steps.begin() + static_cast<ptrdiff_t>(begin),
                whole.steps.begin() + static_cast<ptrdiff_t>(end)},
               piece.outputs};
    const auto renumber = [&](std::vector<int32_t>& values) {
      for (int32_t& value : values) {
        value = value < first ? places.at(value) : value - first + program.inputs;
      }
    };
    for (schema::Step& step : program.steps) renumber(step.inputs);
    renumber(program.results);
    if (begin == 0 && end == count) piece.region = region;
    begin = end;
  }
  return pieces;
}

}  // namespace zentf::pass
