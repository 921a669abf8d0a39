#include <gmock/gmock.h>

#include "core/text.hpp"
#include "made_up_fleet.hpp"
#include "os/environment.hpp"
#include "plan/selection.hpp"
#include "support/scratch_folder.hpp"

namespace accelbench::cluster {
namespace {

using analysis::Diagnosis;
using analysis::Finding;
using testing::ElementsAre;
using testing::IsEmpty;
using Fault = MadeUpFleet::Fault;

bool has(const Words& hosts, int node) {
  return std::ranges::count(hosts, fmt::format("n{}", node)) > 0;
}

std::string findings_of(const Diagnosis& diagnosis) {
  std::string text;
  for (size_t i = 0; i < std::min<size_t>(diagnosis.findings.size(), 12); ++i) {
    const Finding& each = diagnosis.findings[i];
    text += fmt::format("\n  {} {} in {}: {}", name_of(each.standing), each.place(), each.run,
                        each.explanation());
  }
  return text + "\n  " + join(diagnosis.gaps, "\n  ");
}

TEST(Acceptance, NamesExactlyTenBadNodesOf1024) {
  MadeUpFleet fleet(1024, 2, 1);
  fleet.faults = {
      {0, Fault::slow_nic},        {100, Fault::slow_nic},  {101, Fault::slow_nic},
      {333, Fault::dead_nic},      {500, Fault::corrupts},  {601, Fault::corrupts_in_the_cluster},
      {700, Fault::slow_card},     {801, Fault::lost_card}, {900, Fault::dies_in_the_cluster},
      {1023, Fault::dies_in_pairs}};
  const Diagnosis diagnosis = fleet.accept();
  Words planted;
  for (const auto& fault : fleet.faults) planted.push_back(fleet.nodes[fault.first]);
  EXPECT_EQ(diagnosis.bad_hosts, planted) << findings_of(diagnosis);
  EXPECT_EQ(diagnosis.good_hosts.size(), 1014U);
  EXPECT_EQ(fleet.last_cluster, diagnosis.good_hosts);
  EXPECT_LE(fleet.rounds[Stage::pairs], 10);
}

TEST(Acceptance, BisectsToADeadPathAndCondemnsNeitherEnd) {
  for (const int size : {4, 7, 100}) {
    MadeUpFleet fleet(size, 1, 2);
    fleet.dead_path = {1, 2};
    const Diagnosis diagnosis = fleet.accept({Stage::node, Stage::pairs, Stage::cluster});
    EXPECT_THAT(diagnosis.undecided_hosts, ElementsAre("n1", "n2")) << findings_of(diagnosis);
    EXPECT_EQ(std::ssize(diagnosis.good_hosts), size - 2);
    EXPECT_EQ(diagnosis.findings.at(0).kind, "path");
    EXPECT_EQ(diagnosis.exit_code(), ExitCode::failed);
  }
}

TEST(Acceptance, ASlowPathLeavesItsEndsUndecided) {
  MadeUpFleet fleet(32, 2, 3);
  fleet.slow_path = {4, 5};
  const Diagnosis diagnosis = fleet.accept();
  EXPECT_THAT(diagnosis.undecided_hosts, ElementsAre("n4", "n5")) << findings_of(diagnosis);
  EXPECT_THAT(diagnosis.bad_hosts, IsEmpty());
}

TEST(Acceptance, WithoutHealthyPartnersNobodyIsCondemnedOrCleared) {
  MadeUpFleet fleet(2, 2, 4);
  fleet.faults = {{1, Fault::corrupts}};
  const Diagnosis diagnosis = fleet.accept();
  EXPECT_THAT(diagnosis.undecided_hosts, ElementsAre("n0", "n1"));
  EXPECT_EQ(diagnosis.exit_code(), ExitCode::failed);
}

TEST(Acceptance, TwoNodesNeedAProfileToRateTheirNetwork) {
  MadeUpFleet fleet(2, 1, 5);
  const Diagnosis diagnosis = fleet.accept({Stage::node, Stage::cluster});
  EXPECT_THAT(diagnosis.gaps, ElementsAre(testing::HasSubstr("rate the network")));
  fleet.has_profile = true;
  EXPECT_EQ(fleet.accept({Stage::node, Stage::cluster}).good_hosts, fleet.nodes);
}

/// The findings that keep a host from being good.
std::vector<Finding> grave_in(const Diagnosis& diagnosis) {
  std::vector<Finding> grave = diagnosis.findings;
  std::erase_if(grave,
                [](const auto& each) { return each.standing == analysis::Standing::unchanged; });
  return grave;
}

TEST(FabricStage, NamesASlowNicOf1024HostsInAFewRounds) {
  MadeUpFleet fleet(1024, 8, 6);
  fleet.leaves = 32;
  fleet.faulty_card = 5;
  fleet.faults = {{141, Fault::slow_nic}};
  const Diagnosis diagnosis = fleet.accept();
  const std::vector<Finding> grave = grave_in(diagnosis);
  ASSERT_EQ(grave.size(), 1U) << findings_of(diagnosis);
  EXPECT_EQ(grave[0].place() + ": " + grave[0].kind, "n141 device 5: nic");
  EXPECT_THAT(grave[0].explanation(), testing::HasSubstr("mlx5_5"));
  EXPECT_THAT(diagnosis.bad_hosts, ElementsAre("n141"));
  EXPECT_EQ(diagnosis.good_hosts.size(), 1023U);
  EXPECT_LE(fleet.rounds[Stage::fabric], 6);
}

TEST(FabricStage, NamesASlowLeafAndItsRailAndCondemnsNoneOfItsHosts) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    const int leaves = 3 + static_cast<int>(seed % 5);
    MadeUpFleet fleet(leaves * static_cast<int>(2 + seed % 7) + static_cast<int>(seed % 3), 4,
                      seed);
    fleet.leaves = leaves;
    fleet.slow_leaf = seed / 8 % leaves;
    fleet.slow_throughout = seed % 2 == 1;
    if (seed % 4 > 1) fleet.rail_of_slow_leaf = 2;
    const Diagnosis diagnosis = fleet.accept();
    SCOPED_TRACE(fmt::format("seed {}", seed) + findings_of(diagnosis));
    EXPECT_THAT(diagnosis.bad_hosts, IsEmpty());
    EXPECT_EQ(diagnosis.undecided_hosts, fleet.beneath(*fleet.slow_leaf));
    const auto cut = std::ranges::find(diagnosis.findings, "switch", &Finding::kind);
    ASSERT_NE(cut, diagnosis.findings.end());
    EXPECT_TRUE(cut->cause.ends_with(fmt::format("the switch leaf{}", *fleet.slow_leaf)));
    EXPECT_EQ(cut->symptom.ends_with("on rail 2 (mlx5_2)"), fleet.rail_of_slow_leaf.has_value());
  }
}

TEST(FabricStage, NamesALeafThatIsCutOff) {
  MadeUpFleet fleet(40, 2, 7);
  fleet.leaves = 5;
  fleet.cut_off_leaf = 3;
  const Diagnosis diagnosis = fleet.accept();
  EXPECT_THAT(diagnosis.findings.at(0).explanation(), testing::HasSubstr("the switch leaf3"));
  EXPECT_EQ(diagnosis.undecided_hosts, fleet.beneath(3)) << findings_of(diagnosis);
  EXPECT_EQ(diagnosis.good_hosts.size(), 32U);
}

TEST(FabricStage, FewerUplinksThanPortsAreNoFaultAndHideNoNic) {
  for (const int size : {32, 35, 45}) {
    MadeUpFleet fleet(size, 4, size);
    fleet.leaves = 5;
    fleet.uplinks = 0.5;
    const Diagnosis healthy = fleet.accept();
    EXPECT_EQ(healthy.good_hosts, fleet.nodes) << findings_of(healthy);
    fleet.faults = {{9, Fault::slow_nic}};
    const Diagnosis faulty = fleet.accept();
    EXPECT_THAT(faulty.bad_hosts, ElementsAre("n9"));
    EXPECT_EQ(std::ssize(faulty.good_hosts), size - 1) << findings_of(faulty);
  }
}

TEST(Acceptance, NvlinkBetweenHostsAndTheNetworkAreJudgedApart) {
  for (const int racks : {1, 2, 5}) {
    MadeUpFleet fleet(18 * racks, 4, racks);
    fleet.rack = 18;
    const Diagnosis healthy = fleet.accept();
    EXPECT_EQ(std::ranges::count(healthy.findings, "layout", &Finding::kind), 0);
    EXPECT_EQ(healthy.good_hosts, fleet.nodes);

    fleet.faults = {{3, Fault::slow_nic}};
    fleet.slow_nvlink = 10;
    const Diagnosis faulty = fleet.accept();
    SCOPED_TRACE(findings_of(faulty));
    EXPECT_THAT(faulty.bad_hosts, ElementsAre("n3", "n10"));
    EXPECT_EQ(std::ssize(faulty.good_hosts), 18 * racks - 2);
    for (const Finding& each : grave_in(faulty)) EXPECT_EQ(each.is_over_nvlink, each.host == "n10");
  }
}

TEST(Acceptance, AClusterTooLargeForSomeCasesRunsWholeAndThenInParts) {
  MadeUpFleet fleet(640, 8, 8);
  fleet.most_ranks = 2048;
  fleet.has_profile = true;
  EXPECT_EQ(fleet.accept({Stage::node, Stage::cluster}).good_hosts, fleet.nodes);
  EXPECT_THAT(fleet.cluster_sizes, ElementsAre(640, 214, 213, 213));
}

TEST(Acceptance, TheShippedClusterStagePlansAt5120Ranks) {
  const StagedSuite suite = staged_suite_in({"accept"});
  const RankLimit limit(suite.at(Stage::cluster));
  const ScratchFolder folder;
  folder.write("whole.yaml", limit.rest);
  folder.write("part.yaml", suite.at(Stage::cluster));
  const auto cases = [&](const std::string& file, const Words& settings, int ranks) {
    return Selection({folder.path() + "/" + file}, settings).cases(false, 8, ranks, ranks / 8);
  };
  const int most = static_cast<int>(limit.most);
  EXPECT_EQ(cases("whole.yaml", {}, 5120).size() + 3,
            cases("part.yaml", {fmt::format("experts={}", most)}, most).size());
}

/// Plants faults in fleets of every size, and counts what becomes of them.
class Campaign {
 public:
  int fleets = 0;
  int healthy_fleets = 0;
  int wholly_good = 0;
  std::map<std::string, std::pair<int, int>> named_of_planted;

  void add_fleet(unsigned seed) {
    random_.seed(seed);
    // Most fleets are small, so that there is time for many.
    const int largest = seed % 50 == 7 ? 1024 : seed % 10 == 3 ? 200 : 48;
    const int size = seed % 250 == 7
                         ? largest
                         : static_cast<int>(std::round(2 * std::pow(largest / 2.0, chance())));
    const int cards = size > 200 ? 2 : 2 << below(size > 32 ? 2 : 3);
    MadeUpFleet fleet(size, cards, seed);
    fleet.has_profile = size == 2 || below(2) == 0;
    fleet.uses_pxn = below(2) == 0;
    fleet.first_card_is_slower = below(4) == 0;
    if (size >= 16 && below(4) == 0) fleet.second_batch = size - size / 4;
    if (size >= 8 && seed % 5 == 1) fleet.leaves = 2 + static_cast<int>(seed / 5 % (size / 3));
    fleet.speed = 0.4 + 0.35 * chance();
    fleet.faulty_card = below(cards);
    const bool is_healthy = seed % 3 == 0;
    for (int count = is_healthy ? 0 : 1 + below(std::min(1 + size / 12, 3)); count > 0; --count)
      plant(fleet, cards);

    // A suite may have `collective.pairs` in its pairs stage, and no fabric stage.
    const Diagnosis diagnosis =
        seed % 4 == 0 ? fleet.accept({Stage::node, Stage::links, Stage::pairs, Stage::cluster})
                      : fleet.accept();
    SCOPED_TRACE(fmt::format("seed {}, {} nodes", seed, size) + findings_of(diagnosis));
    ++fleets;
    healthy_fleets += is_healthy ? 1 : 0;
    wholly_good += is_healthy && diagnosis.good_hosts == fleet.nodes ? 1 : 0;
    if (is_healthy && diagnosis.good_hosts != fleet.nodes) explain("healthy", seed, diagnosis);
    judge(fleet, diagnosis, seed);
  }

 private:
  double chance() { return std::uniform_real_distribution(0.0, 1.0)(random_); }
  int below(int count) { return std::uniform_int_distribution(0, count - 1)(random_); }

  void plant(MadeUpFleet& fleet, int cards) {
    const int size = static_cast<int>(fleet.nodes.size());
    const auto is_taken = [&](int node) {
      return fleet.faults.contains(node) || fleet.dead_path.contains(node) ||
             (node >= fleet.slow_switch.first && node < fleet.slow_switch.second);
    };
    const auto free_node = [&] {
      int node = below(size);
      while (is_taken(node)) node = below(size);
      return node;
    };
    const bool is_first = fleet.faults.empty() && fleet.dead_path.empty() && !fleet.slow_rail &&
                          fleet.slow_switch.second == 0;
    const int kind = below(16);
    if (kind == 0 && is_first && size > 2) {
      fleet.slow_rail = (fleet.faulty_card + 1) % cards;
    } else if (kind <= 2 && is_first && size >= 12 && fleet.leaves == 0) {
      const int count = 3 + below(std::min(size / 4, 32) - 2);
      const int first = below(size - count + 1);
      fleet.slow_switch = {first, first + count};
    } else if (kind == 3 && fleet.dead_path.empty()) {
      fleet.dead_path.insert(free_node());
      fleet.dead_path.insert(free_node());
    } else if (kind == 4) {
      fleet.cancel_in_round = 1 + below(4);
    } else if (kind == 5) {
      fleet.full_disk_in_round = 2 + below(3);
    } else {
      fleet.faults[free_node()] = static_cast<Fault>(below(10));
    }
  }

  /// With ACCELBENCH_TEST_RUNS, for whoever tunes the rules.
  static void explain(const std::string& what, unsigned seed, const Diagnosis& diagnosis) {
    if (!variable("ACCELBENCH_TEST_RUNS").empty())
      fmt::print("missed {} with seed {}:{}\n", what, seed, findings_of(diagnosis));
  }

  void judge(const MadeUpFleet& fleet, const Diagnosis& diagnosis, unsigned seed) {
    const auto count = [&](const std::string& fault, bool is_named) {
      named_of_planted[fault].first += is_named ? 1 : 0;
      ++named_of_planted[fault].second;
      if (!is_named && fleet.nodes.size() > 2) explain(fault, seed, diagnosis);
    };
    const auto is_found = [&](const std::string& kind, const Words& hosts) {
      return std::ranges::any_of(diagnosis.findings, [&](const Finding& each) {
        return each.kind == kind && (hosts.empty() || each.hosts == hosts);
      });
    };
    for (const std::string& host : diagnosis.bad_hosts)
      EXPECT_TRUE(fleet.faults.contains(std::stoi(host.substr(1)))) << host << " is innocent";
    for (const auto& [node, fault] : fleet.faults) {
      // A fault that comes and goes may not come at all.
      if (fault == Fault::corrupts_at_times && !fleet.has_shown.contains(node)) continue;
      EXPECT_FALSE(has(diagnosis.good_hosts, node)) << node << " is faulty";
      constexpr std::array kNames{"card",      "card",       "card",       "NIC",
                                  "NIC",       "wrong data", "wrong data", "wrong data",
                                  "dead node", "dead node"};
      count(kNames.at(static_cast<size_t>(fault)), has(diagnosis.bad_hosts, node));
    }
    if (fleet.slow_rail) {
      EXPECT_THAT(diagnosis.good_hosts, IsEmpty());
      count("rail", is_found("rail", {}));
    }
    if (const auto [first, end] = fleet.slow_switch; end > 0) {
      for (int node = first; node < end; ++node) EXPECT_FALSE(has(diagnosis.good_hosts, node));
      count("switch", is_found("switch", {fleet.nodes.begin() + first, fleet.nodes.begin() + end}));
    }
    if (!fleet.dead_path.empty()) {
      Words ends;
      for (const int node : fleet.dead_path) {
        EXPECT_FALSE(has(diagnosis.good_hosts, node));
        ends.push_back(fleet.nodes[node]);
      }
      count("dead path", is_found(fleet.nodes.size() > 2 ? "path" : "error", ends));
    }
    const bool is_only_stopped = fleet.faults.empty() && fleet.dead_path.empty() &&
                                 !fleet.slow_rail && fleet.slow_switch.second == 0;
    if (is_only_stopped && fleet.cancel_in_round + fleet.full_disk_in_round > 0)
      count("cancellation or full disk", diagnosis.good_hosts == fleet.nodes);
  }

  std::mt19937 random_;
};

TEST(Acceptance, AccusesAndClearsOnlyOnEvidence) {
  const std::string runs = variable("ACCELBENCH_TEST_RUNS");
  Campaign campaign;
  for (int seed = 0; seed < (runs.empty() ? 1250 : std::stoi(runs)); ++seed)
    campaign.add_fleet(seed);
  int planted = 0;
  int named = 0;
  for (const auto& [fault, counts] : campaign.named_of_planted) {
    fmt::print("{}: {} of {} named\n", fault, counts.first, counts.second);
    named += counts.first;
    planted += counts.second;
  }
  fmt::print("{} of {} faults named in {} fleets; {} of {} healthy fleets wholly good\n", named,
             planted, campaign.fleets, campaign.wholly_good, campaign.healthy_fleets);
  EXPECT_GE(planted, 1000);
  EXPECT_GE(named, 0.95 * planted);
  EXPECT_GE(campaign.wholly_good, 0.99 * campaign.healthy_fleets);
}

}  // namespace
}  // namespace accelbench::cluster
