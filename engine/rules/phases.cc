#include "engine/rules/phases.h"

#include <type_traits>
#include <variant>

#include "engine/ir/match.h"

namespace zentf::rules {
namespace {

template <typename Operation, typename... Listed>
constexpr bool kIsOneOf = (std::is_same_v<Operation, Listed> || ...);

template <typename Operation>
Phase PhaseThatMakes(const Operation& operation) {
  using namespace schema;
  bool joins = kIsOneOf<Operation, MatMulGroup, GatedMatMul, MatMulTop, ConvChain, MappedList>;
  bool fuses = kIsOneOf<Operation, PackCodes, Compress, PackFilter, Quantise>;
  if constexpr (kIsOneOf<Operation, Conv, Pool, Quantise>) joins = operation.parts > 1;
  if constexpr (kIsOneOf<Operation, Conv, Quantise>) joins |= !operation.prologue.empty();
  if constexpr (kIsOneOf<Operation, Conv>) joins |= operation.row_means || operation.quantises;
  if constexpr (requires { operation.epilogue; }) fuses = !operation.epilogue.empty();
  if constexpr (kIsOneOf<Operation, Norm>) fuses |= operation.residual;
  if constexpr (kIsOneOf<Operation, Elementwise>) fuses = !ir::OpcodeOf(operation);
  bool spares = kIsOneOf<Operation, FindRows, PackRows, UnpackRows, Magnitude>;
  if constexpr (kIsOneOf<Operation, Attention>) spares = operation.lacks_rows();
  return joins                          ? Phase::kJoinLayers
         : kIsOneOf<Operation, Weights> ? Phase::kCacheWeights
         : fuses                        ? Phase::kFuseFormulas
         : spares                       ? Phase::kSpareRows
                                        : Phase::kCanonicalise;
}

}  // namespace

std::string_view NameOf(Phase phase) {
  constexpr std::string_view kNames[] = {"Canonicalise", "RecogniseLayers", "SpareRows",
                                         "FuseFormulas", "CacheWeights",    "JoinLayers"};
  return kNames[static_cast<size_t>(phase)];
}

Phase FirstPhaseOf(const schema::Operation& operation) {
  return std::visit([](const auto& each) { return PhaseThatMakes(each); }, operation);
}

}  // namespace zentf::rules
