// How the engine or a front end says that it cannot take an operation. The host then keeps it.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace zentf {

// What kind of obstacle it is. Reports give the code, and advice is chosen by it and never by the
// English text. As X(name, its spelling in reports).
#define ZENTF_REFUSAL_CODES(X)                                                              \
  X(UnknownOp, "unknown_op")                                                                \
  X(Type, "type")                  /* Of the elements. */                                   \
  X(Rounding, "rounding")          /* It could tell that we put off rounding to 16 bits. */ \
  X(UnknownShape, "unknown_shape") /* A rank, size or axis that we must know. */            \
  X(Attribute, "attribute")        /* A sound option that we lack. */                       \
  X(Training, "training")                                                                   \
  X(Malformed, "malformed")                                                                 \
  X(ControlFlow, "control_flow")                                                            \
  X(Variable, "variable") /* It may be written to, or is out of our reach. */               \
  X(Boundary, "boundary") /* A value would have to pass between the host and us. */         \
  X(Placement, "placement")                                                                 \
  X(OtherCompiler, "other_compiler")                                                        \
  X(Clustering, "clustering") /* Another compiler takes all graphs in the process. */       \
  X(Disabled, "disabled")                                                                   \
  X(TooCheap, "too_cheap")

enum class Code : uint8_t {
#define ZENTF_ENUMERATE(name, spelling) k##name,
  ZENTF_REFUSAL_CODES(ZENTF_ENUMERATE)
#undef ZENTF_ENUMERATE
};

constexpr std::string_view NameOf(Code code) {
#define ZENTF_SPELL(name, spelling) spelling,
  constexpr std::string_view kSpellings[] = {ZENTF_REFUSAL_CODES(ZENTF_SPELL)};
#undef ZENTF_SPELL
  return kSpellings[static_cast<size_t>(code)];
}

// The text is a clause about the operation, as in "its axes are not constant".
struct Reason {
  Code code;
  std::string_view text;
};

inline constexpr Reason kMalformed = {Code::kMalformed, "it is malformed"};
inline constexpr Reason kUnhandledType = {Code::kType, "we do not handle its type"};
inline constexpr Reason kUnknownRank = {Code::kUnknownShape, "its rank is not known"};
inline constexpr Reason kInvolvedShape = {Code::kUnknownShape, "its shape is too involved"};

struct Refusal : std::exception {
  Refusal(Code code, std::string_view text) : code(code), text(text) {}
  explicit Refusal(const Reason& reason) : Refusal(reason.code, reason.text) {}
  const char* what() const noexcept override { return text.c_str(); }

  Code code;
  std::string text;
  int node = -1;  // The front end's number for the node that is to blame, if one is.
};

inline void Need(bool condition, Code code, std::string_view otherwise) {
  if (!condition) throw Refusal(code, otherwise);
}
inline void Need(bool condition, const Reason& otherwise) {
  if (!condition) throw Refusal(otherwise);
}

}  // namespace zentf
