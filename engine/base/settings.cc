#include "engine/base/settings.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/text.h"

namespace zentf {
namespace {

// Each list is in the order of its enum.
constexpr std::string_view kSwitchNames[] = {"0", "1", "false", "true"};
constexpr std::string_view kLogNames[] = {"warning", "info", "debug"};
#define ZENTF_SPELL(name, spelling) spelling,
constexpr std::string_view kFeatureNames[] = {ZENTF_FEATURES(ZENTF_SPELL)};
#undef ZENTF_SPELL

// Lower case, without white space. Empty if the variable is not set.
std::string ValueOf(const char* variable) {
  const char* text = std::getenv(variable);
  std::string value;
  for (const unsigned char letter : std::string_view(text != nullptr ? text : "")) {
    if (std::isspace(letter) == 0) value += static_cast<char>(std::tolower(letter));
  }
  return value;
}

std::optional<int> IndexOf(const char* variable, std::string_view value,
                           std::span<const std::string_view> names) {
  if (value.empty()) return std::nullopt;
  const auto found = std::find(names.begin(), names.end(), value);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string valid;
  for (const std::string_view name : names) valid += StrCat(valid.empty() ? "" : ", ", name);
  Log(LogLevel::kWarning,
      StrCat("ignoring the unknown value '", value, "' of ", variable, "; valid values: ", valid));
  return std::nullopt;
}

template <typename Enum>
std::optional<Enum> Choice(const char* variable, std::span<const std::string_view> names) {
  const std::optional<int> index = IndexOf(variable, ValueOf(variable), names);
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
}

std::optional<bool> Switch(const char* variable) {
  const std::optional<int> index = Choice<int>(variable, kSwitchNames);
  return index ? std::optional(*index % 2 == 1) : std::nullopt;
}

Precision ReadPrecision() {
  Precision precision = {
      Choice<WeightFormat>("ZENTF_WEIGHTS", kWeightFormatNames).value_or(WeightFormat::kFloat),
      Switch("TF_ZENDNN_PLUGIN_BF16").value_or(false)};
  if (const auto activations = Choice<Activations>("ZENTF_ACTIVATIONS", kActivationsNames))
    precision.Set(*activations);
  return precision;
}

uint32_t DisabledFeatures() {
  const std::string list = ValueOf("ZENTF_DISABLE");
  uint32_t disabled = 0;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    const auto index = IndexOf("ZENTF_DISABLE", list.substr(begin, end - begin), kFeatureNames);
    if (index) disabled |= 1U << *index;
    begin = end + 1;
  }
  return disabled;
}

std::string CacheFolder() {
  const auto path_in = [](const char* variable) {
    const char* text = std::getenv(variable);
    return std::string(text != nullptr ? text : "");
  };
  std::string folder = path_in("ZENTF_CACHE_DIR");
  if (folder.starts_with('/')) return folder;
  if (!folder.empty()) {
    const std::unique_ptr<char, void (*)(void*)> current(get_current_dir_name(), std::free);
    return current != nullptr ? StrCat(current.get(), "/", folder) : "";
  }
  if (folder = path_in("XDG_CACHE_HOME"); folder.starts_with('/')) return folder + "/zentf";
  folder = path_in("HOME");
  return folder.starts_with('/') ? folder + "/.cache/zentf" : "";
}

int64_t CacheMegabytes() {
  constexpr uint32_t kDefault = 10 << 10;
  const std::string value = ValueOf("ZENTF_CACHE_MB");
  uint32_t megabytes = kDefault;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), megabytes);
  if (value.empty() || (error == std::errc() && *end == '\0')) return megabytes;
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    Log(LogLevel::kWarning, StrCat("ignoring the unknown value '", value,
                                   "' of ZENTF_CACHE_MB; valid values: whole numbers from 0 on"));
  }
  return kDefault;
}

bool IsIntel() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

}  // namespace

Settings ReadSettings() {
  const std::optional<bool> enable = Switch("TF_ENABLE_ZENDNN_OPTS");
  const std::optional<Isa> isa_cap = Choice<Isa>("ZENTF_ISA", kIsaNames);
  // The portable kernels multiply integers more slowly than floats.
  const bool is_portable = GetCpu().isa == Isa::kPortable || isa_cap == Isa::kPortable;
  return {
      .graphs = enable.value_or(true),
      .eager = enable.value_or(false),
      .dump_graphs = Switch("ZENDNN_DUMP_GRAPH").value_or(false),
      .verify = Switch("ZENTF_VERIFY").value_or(false),
      .isa_cap = isa_cap,
      .precision = ReadPrecision(),
      .log_level = Choice<LogLevel>("ZENTF_LOG", kLogNames).value_or(LogLevel::kWarning),
      .disabled = DisabledFeatures() | (is_portable ? 1U << static_cast<int>(Feature::kCodes) : 0),
  };
}

const Settings& GetSettings() {
  static const Settings settings = ReadSettings();
  return settings;
}

CacheSettings ReadCacheSettings() { return {CacheFolder(), CacheMegabytes() << 20}; }

Isa ActiveIsa() {
  // Intel's vectors multiply bfloat16 at about half the rate of float32.
  const Isa usual = IsIntel() ? Isa::kAvx512 : Isa::kAvx512Bf16;
  return std::min(GetCpu().isa, GetSettings().isa_cap.value_or(usual));
}

}  // namespace zentf
