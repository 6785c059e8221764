// What the library learns from its surroundings: variables, cgroup files and CPUID.
#include "engine/base/settings.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "engine/microkernels/kernels.h"
#include "engine/runtime/cpu_budget.h"

#if defined(__x86_64__)
#include "engine/base/x86_features.h"
#endif

namespace zentf {
namespace {

struct Reading : Settings {
  std::string warnings;
};

Reading ReadWith(const char* variable, const char* value) {
  GetSettings();  // The other tests keep the real ones.
  std::string entry = std::string(variable) + "=" + value;
  char* only[] = {entry.data(), nullptr};
  testing::internal::CaptureStderr();
  char** const real = std::exchange(environ, only);
  const Settings settings = ReadSettings();
  environ = real;
  return {settings, testing::internal::GetCapturedStderr()};
}

uint32_t Bit(Feature feature) { return 1U << static_cast<int>(feature); }

TEST(Settings, EmptyMeansTheDefaults) {
  const Reading read = ReadWith("TF_ENABLE_ZENDNN_OPTS", "");
  EXPECT_TRUE(read.graphs);
  EXPECT_FALSE(read.eager || read.precision.bfloat16 || read.precision.integers ||
               read.dump_graphs || read.isa_cap || read.disabled);
  EXPECT_EQ(read.precision.weights, WeightFormat::kFloat);
  EXPECT_EQ(read.log_level, LogLevel::kWarning);
  EXPECT_EQ(read.warnings, "");
}

TEST(Settings, EachVariableIsRead) {
  EXPECT_FALSE(ReadWith("TF_ENABLE_ZENDNN_OPTS", "0").graphs);
  EXPECT_FALSE(ReadWith("TF_ENABLE_ZENDNN_OPTS", "False").graphs);
  EXPECT_TRUE(ReadWith("TF_ENABLE_ZENDNN_OPTS", "1").eager);
  EXPECT_TRUE(ReadWith("TF_ZENDNN_PLUGIN_BF16", "true").precision.bfloat16);
  EXPECT_TRUE(ReadWith("ZENTF_ACTIVATIONS", "bf16").precision.bfloat16);
  EXPECT_TRUE(ReadWith("ZENTF_ACTIVATIONS", "int8").precision.integers);
  EXPECT_EQ(ReadWith("ZENTF_WEIGHTS", "float16").precision.weights, WeightFormat::kFloat16);
  EXPECT_TRUE(ReadWith("ZENDNN_DUMP_GRAPH", "1").dump_graphs);
  EXPECT_EQ(ReadWith("ZENTF_ISA", " AVX2 ").isa_cap, Isa::kAvx2);
  EXPECT_EQ(ReadWith("ZENTF_ISA", "avx512_bf16").isa_cap, Isa::kAvx512Bf16);
  EXPECT_EQ(ReadWith("ZENTF_WEIGHTS", "bf16").precision.weights, WeightFormat::kBFloat16);
  EXPECT_EQ(ReadWith("ZENTF_WEIGHTS", "int4").precision.weights, WeightFormat::kInt4);
  EXPECT_EQ(ReadWith("ZENTF_LOG", "debug").log_level, LogLevel::kDebug);
  EXPECT_EQ(ReadWith("ZENTF_DISABLE", "matmul, winograd,,weight_cache,").disabled,
            Bit(Feature::kMatMul) | Bit(Feature::kWinograd) | Bit(Feature::kWeightCache));
}

TEST(Settings, AnUnknownValueGetsOneWarningAndTheDefault) {
  const Reading read = ReadWith("ZENTF_WEIGHTS", "int2");
  EXPECT_EQ(read.precision.weights, WeightFormat::kFloat);
  EXPECT_EQ(read.warnings,
            "zentf: warning: ignoring the unknown value 'int2' of ZENTF_WEIGHTS; "
            "valid values: float32, bf16, int8, int4, float16\n");
  const Reading list = ReadWith("ZENTF_DISABLE", "winogrd,conv");
  EXPECT_EQ(list.disabled, Bit(Feature::kConv));
  EXPECT_NE(list.warnings.find("'winogrd'"), std::string::npos);
}

// `files` are under /sys/fs/cgroup in a folder that stands for the root.
std::optional<int> QuotaWith(const std::string& membership,
                             const std::map<std::string, std::string>& files) {
  std::string root = testing::TempDir() + "/cgroupXXXXXX";
  if (mkdtemp(root.data()) == nullptr) throw std::runtime_error("cannot make " + root);
  const auto write = [](const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  };
  write(root + "/proc/self/cgroup", membership);
  for (const auto& [path, text] : files) write(root + "/sys/fs/cgroup/" + path, text);
  const std::optional<int> quota = CgroupCpuQuota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CgroupQuota, IsRoundedDownToAtLeastOne) {
  EXPECT_EQ(QuotaWith("0::/", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(QuotaWith("0::/", {{"cpu.max", "350000 100000"}}), 3);
  EXPECT_EQ(QuotaWith("0::/", {{"cpu.max", "10000 100000"}}), 1);
}

TEST(CgroupQuota, IsTheTightestOfTheAncestors) {
  EXPECT_EQ(QuotaWith("0::/a/b/c", {{"a/cpu.max", "3 1"},
                                    {"a/b/cpu.max", "max 1"},
                                    {"a/b/c/cpu.max", "8 1"},
                                    {"other/cpu.max", "1 1"}}),
            3);
  // A container's own cgroup, mounted at the top.
  EXPECT_EQ(QuotaWith("0::/docker/1234", {{"cpu.max", "4 1"}}), 4);
}

TEST(CgroupQuota, ReadsVersion1) {
  EXPECT_EQ(QuotaWith("5:cpuset:/job\n4:cpu,cpuacct:/job\n0::/",
                      {{"cpu,cpuacct/job/cpu.cfs_quota_us", "600000"},
                       {"cpu,cpuacct/job/cpu.cfs_period_us", "100000"},
                       {"cpuset/job/cpu.max", "1 1"}}),
            6);
  EXPECT_EQ(QuotaWith("4:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "9"}}),
            std::nullopt);
}

TEST(CgroupQuota, IgnoresWhatItCannotRead) {
  for (const char* text : {"max 100000", "", "5", "5 0", "many", "nan nan", "inf inf"}) {
    EXPECT_EQ(QuotaWith("0::/", {{"cpu.max", text}}), std::nullopt) << text;
  }
  for (const char* membership : {"", "0", "0:"}) {
    EXPECT_EQ(QuotaWith(membership, {{"cpu.max", "2 1"}}), std::nullopt) << membership;
  }
  EXPECT_EQ(CgroupCpuQuota(testing::TempDir() + "/missing"), std::nullopt);
}

#if defined(__x86_64__)

TEST(Dispatch, NeedsEveryFeatureAndTheOperatingSystemsSupport) {
  const X86Features zen4 = {~0U, ~0U, ~0U, 0xe7};
  const auto without = [&](uint32_t X86Features::* word, uint32_t bit) {
    X86Features features = zen4;
    features.*word &= ~bit;
    return BestIsa(features);
  };
  EXPECT_EQ(BestIsa(zen4), Isa::kAvx512Bf16);
  EXPECT_EQ(without(&X86Features::newer, 1U << 5), Isa::kAvx512);
  for (const int bit : {16, 17, 30, 31})
    EXPECT_EQ(without(&X86Features::extended, 1U << bit), Isa::kAvx2);
  for (const int bit : {5, 6, 7}) EXPECT_EQ(without(&X86Features::saved, 1U << bit), Isa::kAvx2);
  for (const int bit : {12, 27, 28})
    EXPECT_EQ(without(&X86Features::basic, 1U << bit), Isa::kPortable);
  for (const int bit : {1, 2}) EXPECT_EQ(without(&X86Features::saved, 1U << bit), Isa::kPortable);
  EXPECT_EQ(without(&X86Features::extended, 1U << 5), Isa::kPortable);
}

TEST(Dispatch, AgreesWithTheCompilersOwnCheck) {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
  EXPECT_EQ(GetCpu().isa >= Isa::kAvx2, avx2);
  EXPECT_EQ(GetCpu().isa >= Isa::kAvx512, avx512);
  EXPECT_EQ(GetCpu().isa == Isa::kAvx512Bf16, avx512 && __builtin_cpu_supports("avx512bf16"));
}

TEST(Dispatch, EachSetHasKernelsOfItsOwn) {
  using microkernels::KernelsFor;
  EXPECT_EQ(KernelsFor(Isa::kPortable).lanes, 4);
  EXPECT_EQ(KernelsFor(Isa::kAvx2).lanes, 8);
  EXPECT_EQ(KernelsFor(Isa::kAvx512).lanes, 16);
  EXPECT_EQ(KernelsFor(Isa::kAvx512).gemm.multiply_pairs, nullptr);
  EXPECT_NE(KernelsFor(Isa::kAvx512Bf16).gemm.multiply_pairs, nullptr);
}

#endif

}  // namespace
}  // namespace zentf
