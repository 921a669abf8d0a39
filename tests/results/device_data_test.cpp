// data/devices.json and data/expectations.yaml, against each other and against published figures.

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "formats/json.hpp"
#include "formats/limits.hpp"
#include "formats/text_file.hpp"
#include "formats/yaml.hpp"
#include "os/environment.hpp"
#include "results/peaks.hpp"

namespace accelbench::results {
namespace {

YAML::Node shipped_expectations() {
  const std::string path = install::data_file("expectations.yaml");
  return parse_yaml(read_text(path, limits::kYamlBytes), path, "profile");
}

/// The most that a figure of expectations.yaml can be; nothing where no one peak binds it.
std::optional<double> bound_on(const YAML::Node& figure, const std::string& model) {
  static const std::map<std::string, std::pair<const char*, double>> kPeakAndCount{
      {"transfer.h2d", {"host_link", 1}},
      {"transfer.d2h", {"host_link", 1}},
      {"transfer.duplex", {"host_link", 2}},
      {"transfer.peer", {"peer_link", 1}},
      {"kernel.memory", {"memory", 1}},
      {"kernel.rmsnorm", {"memory", 1}},
      {"kernel.gelu_mul", {"memory", 1}},
      // The bus factor of eight ranks, which a switch that adds can gain.
      {"collective.all_reduce", {"peer_link", 1.75}}};
  const std::string benchmark = figure["benchmark"].Scalar();
  if (benchmark.starts_with("train.") || benchmark.ends_with(".infer") ||
      benchmark == "moe.layer" ||
      (benchmark.starts_with("collective.") && model.starts_with("AMD")))
    return std::nullopt;
  if (benchmark == "kernel.gemm" || benchmark == "kernel.grouped_gemm" ||
      benchmark == "kernel.attention")
    return peak_of(model, items_of(figure["where"]["dtype"]).at(0).Scalar());
  const auto& [peak, count] = kPeakAndCount.at(benchmark);
  return count * peak_of(model, peak);
}

TEST(DeviceData, EveryExpectationIsUnderItsCeiling) {
  int bounded = 0;
  for (const YAML::Node& model : items_of(shipped_expectations()["models"])) {
    for (const YAML::Node& name : items_of(model["names"])) {
      EXPECT_NE(find_peaks(name.Scalar()), nullptr) << name;
      for (const YAML::Node& figure : items_of(model["figures"])) {
        const std::optional<double> bound = bound_on(figure, name.Scalar());
        if (!bound) continue;
        const double value = figure[figure["expected"] ? "expected" : "limit"].as<double>();
        EXPECT_LT(value, *bound) << name << ": " << figure;
        ++bounded;
      }
    }
  }
  EXPECT_GT(bounded, 0);
}

TEST(DeviceData, EveryCardHasACapacityToPlanWith) {
  ASSERT_FALSE(known_models().empty());
  for (const std::string& name : known_models()) EXPECT_GE(peak_of(name, "capacity"), 16) << name;
}

TEST(DeviceData, EveryExpectationsSourceIsListedAndCited) {
  const YAML::Node file = shipped_expectations();
  std::set<std::string> listed;
  std::set<std::string> cited;
  for (const auto& source : file["sources"]) listed.insert(source.first.Scalar());
  for (const YAML::Node& model : items_of(file["models"])) {
    for (const YAML::Node& figure : items_of(model["figures"]))
      cited.insert(figure["source"].Scalar());
  }
  EXPECT_EQ(cited, listed);
}

TEST(DeviceData, EveryPeaksSourceIsCitedAndNoNameRepeats) {
  JsonParser parser;
  const JsonView file = parser.parse_file(install::data_file("devices.json"));
  std::set<std::string> listed;
  std::set<std::string> cited;
  std::set<std::string> names;
  for (const auto& [name, source] : file["sources"].members()) listed.emplace(name);
  for (const JsonView device : file["devices"].items()) {
    for (const JsonView name : device["names"].items())
      EXPECT_TRUE(names.insert(name.text()).second) << name.text();
    for (const auto& [kind, peak] : device["peaks"].members()) {
      cited.insert(peak["source"].text());
      const bool is_of_bytes = kind == "memory" || kind.ends_with("_link");
      EXPECT_EQ(peak["unit"].text(), kind == "capacity" ? "GiB"
                                     : is_of_bytes      ? "GB/s"
                                                        : "TFLOP/s")
          << kind;
    }
  }
  EXPECT_EQ(cited, listed);
}

// A peak that is too low makes these impossible. One that is sparse, or counts both directions, is
// twice too high.
TEST(DeviceData, WhatHealthyCardsReachIsNearTheirPeaks) {
  const std::vector<std::tuple<const char*, const char*, double>> published{
      {"NVIDIA H100 PCIe", "memory", 1983},
      {"NVIDIA H100 PCIe", "fp32", 49.7},
      {"NVIDIA H100 NVL", "memory", 3580},
      {"NVIDIA H200 NVL", "bf16", 761},
      {"NVIDIA H200 NVL", "fp8", 1366},
      {"NVIDIA H800", "fp8", 1550},
      {"NVIDIA H800", "peer_link", 160},
      {"NVIDIA GH200 480GB", "bf16", 829},
      {"NVIDIA GH200 480GB", "memory", 3705},
      {"NVIDIA GH200 480GB", "host_link", 380},
      {"NVIDIA GH200 144G HBM3e", "memory", 4308},
      {"NVIDIA B200", "bf16", 1745},
      {"NVIDIA B200", "peer_link", 682},
      {"NVIDIA B300 SXM6 AC", "bf16", 1892},
      {"NVIDIA B300 SXM6 AC", "fp32", 75.1},
      {"NVIDIA B300 SXM6 AC", "peer_link", 757},
      {"NVIDIA GB200", "bf16", 1822},
      {"NVIDIA GB200", "fp8", 3616},
      {"NVIDIA GB300", "host_link", 377},
      {"NVIDIA L40S", "bf16", 269},
      {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "bf16", 417},
      {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "bf16", 418},
      // The data sheets', which these cards' clocks can pass.
      {"NVIDIA H20", "bf16", 148},
      {"NVIDIA H20-3e", "fp8", 296},
      {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "fp32", 125}};
  for (const auto& [model, kind, reached] : published) {
    EXPECT_GT(peak_of(model, kind), reached) << model << " " << kind;
    EXPECT_LT(peak_of(model, kind), 1.5 * reached) << model << " " << kind;
  }
}

// Users compare mfu across cards and with other tools, which mean the data sheet's peak.
TEST(DeviceData, TensorPeaksAreTheDataSheets) {
  const std::vector<std::tuple<const char*, double, double, double>> sheets{
      {"NVIDIA H100 PCIe", 378, 756, 1513},
      {"NVIDIA H100 NVL", 417.5, 835, 1670.5},
      {"NVIDIA H200 NVL", 417.5, 835, 1670.5},
      {"NVIDIA B300 SXM6 AC", 1125, 2250, 4500},
      {"NVIDIA GB200", 1250, 2500, 5000},
      {"NVIDIA GB300", 1250, 2500, 5000},
      {"NVIDIA L40S", 183, 362, 733},
      {"NVIDIA RTX PRO 6000 Blackwell Server Edition", 250, 500, 1000},
      {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 251.9, 503.8, 1007.6},
      {"NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 219.5, 438.9, 877.9}};
  for (const auto& [model, tf32, bf16, fp8] : sheets) {
    EXPECT_DOUBLE_EQ(peak_of(model, "tf32"), tf32) << model;
    EXPECT_DOUBLE_EQ(peak_of(model, "fp16"), bf16) << model;
    EXPECT_DOUBLE_EQ(peak_of(model, "bf16"), bf16) << model;
    EXPECT_DOUBLE_EQ(peak_of(model, "fp8"), fp8) << model;
  }
}

}  // namespace
}  // namespace accelbench::results
