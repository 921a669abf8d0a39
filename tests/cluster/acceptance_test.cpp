#include "cluster/acceptance.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

namespace accelbench::cluster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAreArray;

/// Nodes with 1% noise, some of which have faults.
struct Fleet {
  enum class Fault { slow_device, lost_device, slow_nic, corrupts, dies_in_pairs, dies_in_cluster };

  int size = 0;
  std::map<std::string, Fault> faults;
  /// Two healthy nodes that are slow only together.
  Words bad_path;
  int rounds_of_pairs = 0;
  Words last_cluster;
  std::mt19937 random{1};
  std::set<std::string> dead;

  bool has(const Trial& trial, Fault fault) const {
    return std::ranges::any_of(trial.nodes, [&](const std::string& node) {
      return faults.contains(node) && faults.at(node) == fault;
    });
  }

  bool survives(const Trial& trial) {
    for (const std::string& node : trial.nodes) {
      const Trial alone{.nodes = {node}};
      if ((trial.stage == Stage::pairs && has(alone, Fault::dies_in_pairs)) ||
          (trial.stage == Stage::cluster && has(alone, Fault::dies_in_cluster)))
        dead.insert(node);
    }
    return std::ranges::none_of(trial.nodes, [&](const auto& node) { return dead.contains(node); });
  }

  void run(Trial& trial) {
    if (!survives(trial)) {
      trial.trouble = "it did not answer";
      return;
    }
    static const auto nothing = std::make_shared<const Fields>();
    const auto member = [](const std::string& node, int device) {
      // Hosts call themselves by longer names than the scheduler does.
      return results::Member{
          .host = node + ".site", .device = device, .model = "Card", .implementation = nothing};
    };
    const bool is_group = trial.nodes.size() > 1;
    const bool is_slow =
        has(trial, is_group ? Fault::slow_nic : Fault::slow_device) || trial.nodes == bad_path;
    for (int device = 0; device < (is_group || has(trial, Fault::lost_device) ? 1 : 2); ++device) {
      results::Result result{.work = std::make_shared<const results::Case>(results::Case::of(
                                 is_group ? "collective.all_reduce" : "kernel.memory", {})),
                             .self = member(trial.nodes.front(), device),
                             .status = Status::passed,
                             .conventions = nothing};
      result.self.figures = {
          {"bandwidth", std::normal_distribution(is_slow ? 60.0 : 100.0, 1.0)(random), "GB/s"}};
      for (const std::string& node : is_group ? trial.nodes : Words{})
        result.ranks.push_back(member(node, 0));
      if (is_group && has(trial, Fault::corrupts)) {
        result.status = Status::failed;
        result.reason = "rank 0 has wrong data";
      }
      trial.run.results.push_back(std::move(result));
    }
  }

  analysis::Diagnosis accept() {
    Words nodes(size);
    for (int i = 0; i < size; ++i) nodes[i] = fmt::format("n{}", i);
    const auto run_round = [this](std::vector<Trial>& round) {
      std::set<std::string> busy;
      for (Trial& trial : round) {
        for (const std::string& node : trial.nodes) EXPECT_TRUE(busy.insert(node).second) << node;
        if (trial.stage == Stage::cluster) last_cluster = trial.nodes;
        run(trial);
      }
      rounds_of_pairs += round.front().stage == Stage::pairs ? 1 : 0;
    };
    const analysis::Expectations none;
    return cluster::accept({nodes, run_round, none}, {Stage::node, Stage::pairs, Stage::cluster},
                           1);
  }
};

using Fault = Fleet::Fault;

TEST(Acceptance, NamesExactlyTenBadNodesOf1024InThreeRoundsOfPairs) {
  Fleet fleet{.size = 1024,
              .faults = {{"n0", Fault::slow_nic},
                         {"n100", Fault::slow_nic},
                         {"n101", Fault::slow_nic},
                         {"n333", Fault::slow_nic},
                         {"n500", Fault::corrupts},
                         {"n601", Fault::corrupts},
                         {"n700", Fault::slow_device},
                         {"n801", Fault::lost_device},
                         {"n900", Fault::dies_in_cluster},
                         {"n1023", Fault::dies_in_pairs}}};
  const analysis::Diagnosis diagnosis = fleet.accept();
  Words planted;
  for (const auto& fault : fleet.faults) planted.push_back(fault.first);
  EXPECT_THAT(diagnosis.bad_hosts, UnorderedElementsAreArray(planted));
  EXPECT_EQ(diagnosis.good_hosts.size(), 1014U);
  EXPECT_EQ(fleet.last_cluster, diagnosis.good_hosts);
  EXPECT_EQ(fleet.rounds_of_pairs, 3);
}

TEST(Acceptance, AHealthyFleetNeedsOneRoundOfPairsOrTwoIfItIsOdd) {
  for (const int size : {2, 3, 64, 65, 1024}) {
    Fleet fleet{.size = size};
    EXPECT_EQ(std::ssize(fleet.accept().good_hosts), size);
    EXPECT_EQ(fleet.rounds_of_pairs, 1 + size % 2);
  }
}

TEST(Acceptance, FindsTheBadNodeAmongFourOrAsTheOddOneOut) {
  for (const auto& [size, node] : {std::pair{4, "n0"}, {9, "n8"}}) {
    const analysis::Diagnosis diagnosis =
        Fleet{.size = size, .faults = {{node, Fault::slow_nic}}}.accept();
    EXPECT_THAT(diagnosis.bad_hosts, ElementsAre(node));
    EXPECT_THAT(diagnosis.undecided_hosts, IsEmpty());
  }
}

TEST(Acceptance, ABadPathCondemnsNeitherEnd) {
  const analysis::Diagnosis diagnosis = Fleet{.size = 32, .bad_path = {"n4", "n5"}}.accept();
  EXPECT_EQ(diagnosis.good_hosts.size(), 32U);
  EXPECT_EQ(diagnosis.verdict(), "watch");
}

TEST(Acceptance, WithoutHealthyPartnersNobodyIsCondemnedOrCleared) {
  const analysis::Diagnosis diagnosis =
      Fleet{.size = 2, .faults = {{"n1", Fault::corrupts}}}.accept();
  EXPECT_THAT(diagnosis.undecided_hosts, ElementsAre("n0", "n1"));
  EXPECT_EQ(diagnosis.exit_code(), ExitCode::failed);
}

}  // namespace
}  // namespace accelbench::cluster
