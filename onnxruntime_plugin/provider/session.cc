#include "onnxruntime_plugin/provider/session.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "engine/base/error.h"
#include "engine/base/settings.h"
#include "onnxruntime_plugin/ort/api.h"

namespace zentf::onnx {
namespace {

// ONNX Runtime files a provider's options among the session's, after its name in lower case.
constexpr std::string_view kOptionPrefix = "ep.zentfexecutionprovider.";

std::string_view OneOf(std::span<const std::string_view> valid, std::string_view name,
                       std::string_view value) {
  std::string listed;
  for (const std::string_view each : valid) listed += StrCat(listed.empty() ? "" : ", ", each);
  Require(std::ranges::count(valid, value) > 0, "zentf: ", name, "='", value,
          "' is unknown; valid: ", listed);
  return value;
}

void SetOption(ProviderOptions& options, std::string_view name, std::string_view value) {
  constexpr std::string_view kNames[] = {"weights", "activations", "threads", "deterministic",
                                         "take_all"};
  constexpr std::string_view kTruths[] = {"0", "1"};
  OneOf(kNames, "option", name);
  if (name == "weights") options.precision.Set(OneOf(kWeightFormatNames, name, value), "");
  if (name == "activations") options.precision.Set("", OneOf(kActivationsNames, name, value));
  if (name == "deterministic") options.deterministic = OneOf(kTruths, name, value) == "1";
  if (name == "take_all") options.takes_all = OneOf(kTruths, name, value) == "1";
  if (name == "threads") {
    const auto [end, error] = std::from_chars(value.begin(), value.end(), options.threads);
    Require(error == std::errc() && end == value.end() && options.threads >= 0, "zentf: threads='",
            value, "' is no number of threads");
  }
}

}  // namespace

ProviderOptions ProviderOptions::Of(const ort::OrtSessionOptions* session_options) {
  const std::unique_ptr<ort::OrtKeyValuePairs, void (*)(ort::OrtKeyValuePairs*)> entries(
      ort::Ask(ort::GetSessionOptionsConfigEntries, session_options), ort::ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort::GetKeyValuePairs(entries.get(), &keys, &values, &count);
  ProviderOptions options = {GetSettings().precision};
  for (size_t i = 0; i < count; ++i) {
    const std::string_view key = keys[i];
    if (key.starts_with(kOptionPrefix))
      SetOption(options, key.substr(kOptionPrefix.size()), values[i]);
  }
  return options;
}

}  // namespace zentf::onnx
