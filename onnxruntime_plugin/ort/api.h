// ONNX Runtime's functions, from the tables that it hands to a plugin. So one binary serves every
// release, and links nothing of it.
#pragma once

#include <array>
#include <type_traits>
#include <vector>

#include "engine/base/function_ref.h"
#include "onnxruntime_plugin/ort/functions.h"
#include "onnxruntime_plugin/ort/types.h"

namespace zentf::ort {

using Release = std::array<int, 3>;
inline Release release = {};

// Sets that, and the pointers below. Gives an error if that release is too old.
OrtStatus* FindFunctions(const OrtApiBase& base);

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ZENTF_DECLARE(place, Result, name, parameters) inline Result(*name) parameters = nullptr;
ZENTF_ORT_FUNCTIONS(ZENTF_DECLARE)
ZENTF_ORT_LATER_FUNCTIONS(ZENTF_DECLARE)
ZENTF_ORT_PROVIDER_FUNCTIONS(ZENTF_DECLARE)
#undef ZENTF_DECLARE

// Throws std::runtime_error if it is an error.
void Check(OrtStatus* status);

// The reverse, for every function that ONNX Runtime calls: no exception may reach it.
OrtStatus* StatusOf(FunctionRef<void()> work) noexcept;

// The answer of a function that gives one.
template <typename Owner, typename Answer>
Answer Ask(OrtStatus* (*question)(Owner*, Answer*), std::type_identity_t<Owner>* owner) {
  Answer answer = {};
  Check(question(owner, &answer));
  return answer;
}

// The same for the two functions that give the length of a list and its items.
template <typename Owner, typename Item>
std::vector<Item> Ask(OrtStatus* (*count)(const Owner*, size_t*),
                      OrtStatus* (*fill)(const Owner*, Item*, size_t), const Owner* owner) {
  std::vector<Item> items(Ask(count, owner));
  if (!items.empty()) Check(fill(owner, items.data(), items.size()));
  return items;
}

}  // namespace zentf::ort
