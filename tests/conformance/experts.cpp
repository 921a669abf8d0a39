// Dispatch and combine over peer memory, with every rank emulated on one device.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "bench/memory_check.hpp"
#include "conformance/conformance.hpp"
#include "core/error.hpp"
#include "experts/rank.hpp"
#include "experts/verify.hpp"

namespace accelbench::conformance {
namespace {

using experts::LocalRanks;
using experts::Rank;
using experts::Routing;
using experts::Shape;
using experts::Tokens;
using testing::HasSubstr;

struct NamedShape {
  std::string name;
  Shape shape;
  int multiprocessors = 0;
};

void PrintTo(const NamedShape& each, std::ostream* out) { *out << each.name; }

std::vector<NamedShape> in_both_modes(const std::vector<NamedShape>& shapes) {
  std::vector<NamedShape> cases;
  for (NamedShape each : shapes) {
    const std::string name = each.name;
    for (const bool by_expert : {false, true}) {
      each.name = name + (by_expert ? "_low_latency" : "_normal");
      each.shape.format.by_expert = by_expert;
      cases.push_back(each);
    }
  }
  return cases;
}

const auto kNameOfCase = [](const auto& each) { return each.param.name; };

LocalRanks::Batches round_trip(const LocalRanks& ranks, const Tokens& tokens) {
  LocalRanks::Batches batches = ranks.load(tokens);
  ranks.dispatch(batches);
  ranks.run_experts();
  ranks.combine(batches);
  ranks.wait();
  return batches;
}

class Experts : public testing::TestWithParam<NamedShape> {};

TEST_P(Experts, DeliverAndCombineEveryToken) {
  const Shape& shape = GetParam().shape;
  const LocalRanks ranks(device(), shape, {.multiprocessors = GetParam().multiprocessors});
  for (int epoch = 0; epoch < 2; ++epoch) {
    const Tokens tokens(shape, epoch);
    const LocalRanks::Batches batches = round_trip(ranks, tokens);
    for (const auto& rank : ranks.all()) {
      EXPECT_EQ(verify_dispatch(*rank, tokens).problem, "");
      EXPECT_EQ(verify_combine(*rank, batches[rank->index()], tokens).problem, "");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, Experts,
    testing::ValuesIn(in_both_modes({
        {"one_rank", {1, 1, 128, 256, {7168, 8, DType::fp8}}},
        {"one_token", {4, 4, 1, 8, {128, 1, DType::fp8}}},
        {"many_tiles", {3, 3, 700, 2046, {384, 5, DType::fp8}, Routing::skewed}, 5},
        {"many_tokens", {2, 2, 1030, 8, {640, 2, DType::bf16}}, 3},
        {"two_nodes", {8, 4, 150, 64, {2176, 8, DType::bf16}}, 7},
        {"limited", {12, 2, 40, 48, {1152, 6, DType::fp8}, Routing::group_limited, 0.2, true}},
        {"a_rank_a_node", {3, 1, 33, 3, {256, 3, DType::bf16}, Routing::one_hot, 0.5, true}},
        {"widest_route", {4, 2, 130, 32, {128, 32, DType::fp8}}},
        {"many_peers", {17, 17, 3, 34, {128, 4, DType::fp8}}},
        {"all_masked", {4, 2, 9, 8, {128, 2, DType::bf16}, Routing::uniform, 1}},
    })),
    kNameOfCase);

class ExpertsOutOfStep : public testing::TestWithParam<NamedShape> {};

/// Epochs are queued back to back, so that a fast rank can run into a slow one's buffers.
TEST_P(ExpertsOutOfStep, NeverMixUpEpochs) {
  constexpr int kAtOnce = 10;
  const DeviceInfo& info = device().info();
  const int epochs = info.is_host || info.details.find("emulates") != nullptr ? 100 : 10'000;
  const Shape& shape = GetParam().shape;
  LocalRanks ranks(device(), shape, {.multiprocessors = GetParam().multiprocessors});
  std::minstd_rand chance(1);  // NOLINT(cert-msc51-cpp)
  ranks.before_step = [&](const Rank& rank) {
    if (chance() % 32 == 0) rank.stream().pause(static_cast<double>(chance() % 200) * 1e-6);
  };

  // A prime number of inputs take turns, which spares loading new ones.
  std::deque<Tokens> inputs;
  std::vector<LocalRanks::Batches> batches;
  for (int i = 0; i < 2 * kAtOnce + 3; ++i)
    batches.push_back(ranks.load(inputs.emplace_back(shape, i)));
  for (int first = 0; first < epochs && !HasFailure(); first += kAtOnce) {
    // Held, or the host could not queue fast enough for any rank to get ahead.
    for (const auto& rank : ranks.all())
      first > 0 ? rank->stream().hold() : rank->stream().synchronize();
    for (int epoch = first; epoch < first + kAtOnce; ++epoch) {
      ranks.dispatch(batches[epoch % inputs.size()]);
      ranks.run_experts();
      ranks.combine(batches[epoch % inputs.size()]);
    }
    for (const auto& rank : ranks.all()) first > 0 ? rank->stream().release() : void();
    ranks.wait();
    for (const auto& rank : ranks.all()) {
      EXPECT_EQ(verify_dispatch(*rank, inputs[(first + kAtOnce - 1) % inputs.size()]).problem, "");
      for (int epoch = first; epoch < first + kAtOnce; ++epoch) {
        const experts::Batch& batch = batches[epoch % inputs.size()][rank->index()];
        EXPECT_EQ(verify_combine(*rank, batch, inputs[epoch % inputs.size()]).problem, "")
            << "epoch " << epoch;
        batch.poison(rank->stream());
      }
    }
  }
  ranks.wait();  // the last poison is still queued, and the batches go before the streams
}

INSTANTIATE_TEST_SUITE_P(
    Delayed, ExpertsOutOfStep,
    testing::ValuesIn(in_both_modes(
        {{"two_nodes", {8, 4, 6, 16, {128, 4, DType::fp8}, Routing::uniform, 0.1}, 4}})),
    kNameOfCase);

class ExpertFaults : public testing::TestWithParam<NamedShape> {
 protected:
  View row(int64_t index) const {
    return rank_.inbox().at((run_.first + index) * shape_.format.bytes());
  }
  std::string dispatch_problem() const { return verify_dispatch(rank_, tokens_).problem; }

  const Shape& shape_ = GetParam().shape;
  LocalRanks ranks_{device(), shape_, {.deadline = 1}};
  Tokens tokens_{shape_, 5};
  LocalRanks::Batches batches_ = round_trip(ranks_, tokens_);
  const Rank& rank_ = *ranks_.all()[1];
  experts::Run run_ = std::ranges::max(rank_.delivered(), {}, &experts::Run::rows);
};

TEST_P(ExpertFaults, ADroppedRowIsFound) {
  rank_.stream().fill(row(1), kPoisonByte, shape_.format.bytes());
  EXPECT_THAT(dispatch_problem(), HasSubstr("dispatch on rank 1: row"));
  rank_.stream().copy(row(1), row(0), shape_.format.bytes(), CopyEngine::dma);
  EXPECT_THAT(dispatch_problem(), HasSubstr("arrived twice"));
}

TEST_P(ExpertFaults, ATokenThatWasNeverSentIsFound) {
  const std::vector<int32_t> masked(shape_.format.topk, -1);
  rank_.stream().write(batches_[2].rows().routes.at(sizeof(ops::RouteHeader)), masked.data(),
                       std::ssize(masked) * 4);
  ranks_.dispatch(batches_);
  ranks_.run_experts();
  ranks_.combine(batches_);
  ranks_.wait();
  const Rank& owner = *ranks_.all()[shape_.rank_of(tokens_.experts_of(2, 0).front())];
  EXPECT_THAT(verify_dispatch(owner, tokens_).problem,
              HasSubstr("token 0 of rank 2 never reached"));
  EXPECT_THAT(verify_combine(*ranks_.all()[2], batches_[2], tokens_).problem,
              HasSubstr("of token 0"));
}

TEST_P(ExpertFaults, AStaleEpochIsFound) {
  std::vector<std::byte> old(shape_.format.bytes());
  rank_.stream().read(old.data(), row(0), std::ssize(old));
  const Tokens next(shape_, 6);
  const LocalRanks::Batches batches = ranks_.load(next);
  ranks_.dispatch(batches);
  ranks_.combine(batches);  // of the last epoch's expert outputs
  ranks_.wait();
  EXPECT_THAT(verify_combine(rank_, batches[1], next).problem, HasSubstr("combine on rank 1"));
  run_ = std::ranges::max(rank_.delivered(), {}, &experts::Run::rows);
  rank_.stream().write(row(0), old.data(), std::ssize(old));
  EXPECT_THAT(verify_dispatch(rank_, next).problem, HasSubstr("is stale, from epoch 5 and not 6"));
}

TEST_P(ExpertFaults, AFlippedBitIsFound) {
  for (const int byte : {0, shape_.format.value_bytes() - 1, shape_.format.value_bytes()}) {
    flip_bit(rank_.stream(), row(1).at(byte), 0);
    EXPECT_THAT(dispatch_problem(), HasSubstr(fmt::format("byte {} of token", byte)));
    flip_bit(rank_.stream(), row(1).at(byte), 0);
    EXPECT_EQ(dispatch_problem(), "");
  }
  flip_bit(rank_.stream(), batches_[1].rows().sums.at(shape_.format.bf16_bytes() + 6), 0);
  EXPECT_THAT(verify_combine(rank_, batches_[1], tokens_).problem,
              HasSubstr("column 3 of token 1"));
}

TEST_P(ExpertFaults, ARankThatNeverComesIsNamedAtTheDeadline) {
  for (size_t step = 0; step < rank_.dispatch().size(); ++step) {
    for (const int index : {0, 1, 3}) ranks_.all()[index]->dispatch()[step](batches_[index]);
  }
  EXPECT_THAT([&] { ranks_.wait(); }, testing::ThrowsMessage<DeviceError>(HasSubstr(
                                          "rank 2 did not signal in dispatch within 1 s")));
}

INSTANTIATE_TEST_SUITE_P(
    Planted, ExpertFaults,
    testing::ValuesIn(in_both_modes({{"four", {4, 4, 20, 8, {256, 3, DType::fp8}}}})), kNameOfCase);

/// Under a launcher each rank is a process of its own.
TEST(RanksOfAHost, DispatchAndCombineThroughSharedMemory) {
  if (group().size() == 1 || device().info().is_host || group().node_count() > 1)
    GTEST_SKIP() << "it needs several ranks on the accelerators of one host";
  for (const bool by_expert : {false, true}) {
    const Shape shape{
        group().size(), group().size(), 70, 8 * group().size(), {1152, 4, DType::fp8, by_expert}};
    const LocalRanks ranks(device(), shape, {}, group(), nullptr);
    for (int epoch = 0; epoch < 5; ++epoch) {
      const Tokens tokens(shape, epoch);
      group().barrier();
      const LocalRanks::Batches batches = round_trip(ranks, tokens);
      EXPECT_EQ(verify_dispatch(*ranks.all().front(), tokens).problem, "");
      EXPECT_EQ(verify_combine(*ranks.all().front(), batches.front(), tokens).problem, "");
    }
  }
}

}  // namespace
}  // namespace accelbench::conformance
