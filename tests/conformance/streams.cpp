#include <algorithm>
#include <cstring>
#include <random>

#include "conformance/conformance.hpp"
#include "core/error.hpp"
#include "core/units.hpp"
#include "device/stream_timer.hpp"
#include "graph/executable.hpp"
#include "os/clock.hpp"
#include "os/machine.hpp"

namespace accelbench::conformance {
namespace {

class Copies : public testing::TestWithParam<CopyEngine> {};

TEST_P(Copies, MoveExactlyTheBytesAskedForAtAnyAlignment) {
  constexpr int64_t kRoom = 80'000;
  if (is_pjrt() && GetParam() == CopyEngine::kernel) GTEST_SKIP() << "PJRT has no such engine";
  const Pages host(2 * kRoom, PageSize::ordinary);
  const auto pin = device().pin(host.data(), host.bytes());
  std::byte* sent = host.data();
  std::byte* received = host.data() + kRoom;
  Synthetic::named("bytes").write_bytes(0, sent, kRoom);
  const auto first = device().allocate(kRoom);
  const auto second = device().allocate(kRoom);
  const auto stream = device().create_stream();

  for (const int64_t offset : {0, 1, 16}) {
    for (const int64_t bytes : {1, 17, 4096, 70'001}) {
      std::memset(received, 0, kRoom);
      stream->upload({first.get(), offset}, sent + offset, bytes, GetParam());
      stream->copy({second.get()}, {first.get(), offset}, bytes, GetParam());
      stream->download(received + offset, {second.get()}, bytes, GetParam());
      stream->synchronize();
      std::vector<std::byte> expected(kRoom);
      std::copy_n(sent + offset, bytes, expected.begin() + offset);
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), received))
          << bytes << " bytes at " << offset;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Engines, Copies, testing::Values(CopyEngine::dma, CopyEngine::kernel));

TEST(HostCopies, OverlappingWritesLeaveWhatHostMemoryWould) {
  constexpr int64_t kRoom = 40'003;
  const Synthetic pattern = Synthetic::named("first");
  const auto buffer = device().allocate(kRoom);
  const auto stream = device().create_stream();
  const auto synthesize = device().prepare(ops::Synthesize{DType::byte, kRoom, pattern});
  synthesize->launch(*stream, {{buffer.get()}});
  std::vector<std::byte> expected(kRoom);
  pattern.write_bytes(0, expected.data(), kRoom);

  const Pages host(kRoom, PageSize::ordinary);
  std::mt19937 random(1);
  for (int step = 0; step < 60; ++step) {
    const int64_t bytes = 1 + random() % (step % 2 == 0 ? 12 : 9000);
    const int64_t grain = step % 5 == 0 ? 4 * kKiB : 1;
    const int64_t offset = random() % (kRoom - bytes + 1) / grain * grain;
    if (step % 3 == 2) {
      stream->fill({buffer.get(), offset}, static_cast<uint8_t>(step), bytes);
      std::memset(&expected[offset], step, bytes);
    } else {
      Synthetic::named("later", step).write_bytes(0, &expected[offset], bytes);
      stream->write({buffer.get(), offset}, &expected[offset], bytes);
    }
    const int64_t first = offset / 2 / grain * grain;
    stream->read(host.data(), {buffer.get(), first}, kRoom - first);
    ASSERT_TRUE(std::equal(expected.begin() + first, expected.end(), host.data()))
        << "after " << bytes << " bytes at " << offset;
  }
}

TEST(HostCopies, AnUploadSendsWhatTheDownloadBeforeItBrought) {
  const Pages host(kMiB, PageSize::ordinary);
  const auto pin = device().pin(host.data(), kMiB);
  const auto first = device().allocate(kMiB);
  const auto second = device().allocate(kMiB);
  const auto stream = device().create_stream();
  std::vector<uint8_t> bytes(kMiB, 9);
  stream->write({first.get()}, bytes.data(), kMiB);
  stream->download(host.data(), {first.get()}, kMiB, CopyEngine::dma);
  stream->upload({second.get()}, host.data(), kMiB, CopyEngine::dma);
  std::ranges::fill(bytes, 0);
  stream->read(bytes.data(), {second.get()}, kMiB);
  EXPECT_EQ(std::ranges::count(bytes, 9), kMiB);
}

TEST(Streams, OneCanFollowAnother) {
  const auto buffer = device().allocate(1);
  const auto filled = device().create_event();
  const auto leader = device().create_stream();
  const auto follower = device().create_stream();
  uint8_t seen = 0;
  leader->write({buffer.get()}, &seen, 1);
  leader->pause(0.05);
  leader->fill({buffer.get()}, 7, 1);
  leader->record(*filled);
  follower->wait_event(*filled);
  follower->read(&seen, {buffer.get()}, 1);
  EXPECT_EQ(seen, 7);
}

TEST(Peer, CopiesArriveOnTheOtherDevice) {
  if (backend().devices().size() < 2) GTEST_SKIP() << "there is one device";
  const auto peer = backend().open(1);
  try {
    device().connect(*peer);
  } catch (const Unsupported& problem) {
    GTEST_SKIP() << problem.what();
  }
  const auto here = device().allocate(kKiB);
  const auto there = peer->allocate(kKiB);
  const auto stream = device().create_stream();
  for (const CopyEngine engine : {CopyEngine::dma, CopyEngine::kernel}) {
    const uint8_t value = engine == CopyEngine::dma ? 5 : 6;
    stream->fill({here.get()}, value, kKiB);
    stream->copy({there.get()}, {here.get()}, kKiB, engine);
    stream->synchronize();
    std::vector<uint8_t> arrived(kKiB);
    peer->create_stream()->read(arrived.data(), {there.get()}, kKiB);
    EXPECT_EQ(arrived, std::vector<uint8_t>(kKiB, value));
  }
}

TEST(Timer, CoversWorkThatEndsAfterItsCallReturns) {
  const auto stream = device().create_stream();
  StreamTimer timer(device(), *stream);
  EXPECT_GE(timer.time([&] { stream->pause(0.030); }), 0.0299);
}

TEST(Timer, LeavesOutTheTimeSpentQueueing) {
  constexpr double kQueueing = 0.2;
  const auto stream = device().create_stream();
  StreamTimer timer(device(), *stream);
  const double seconds = timer.time([&] {
    wait_seconds(kQueueing);
    stream->pause(0);
  });
  if (stream->hold_expired()) GTEST_SKIP() << "launches block here, so a stream cannot be held";
  EXPECT_LT(seconds, kQueueing);
}

TEST(Hold, EndsAtItsDeadlineIfNeverReleased) {
  const auto stream = device().create_stream();
  stream->hold();
  stream->synchronize();
  EXPECT_TRUE(stream->hold_expired());
}

TEST(CapturedGraph, RunsOnlyWhenReplayed) {
  const auto buffer = device().allocate(sizeof(uint32_t));
  const auto increment = device().prepare(ops::Increment{});
  const auto stream = device().create_stream();
  const View counter{buffer.get()};
  stream->fill(counter, 0, sizeof(uint32_t));
  const auto captured = stream->capture([&] {
    for (int i = 0; i < 3; ++i) increment->launch(*stream, {counter});
  });
  stream->replay(*captured);
  stream->replay(*captured);
  uint32_t count = 0;
  stream->read(&count, counter, sizeof count);
  EXPECT_EQ(count, 6U);
}

TEST(CapturedGraph, MayForkToTheDevicesPartsAndJoinThem) {
  if (device().compiler() == nullptr) GTEST_SKIP() << "the back end compiles op by op";
  graph::DeviceParts parts;
  try {
    parts = device().compiler()->divide();
  } catch (const Unsupported& problem) {
    GTEST_SKIP() << problem.what();
  }
  const auto buffer = device().allocate(sizeof(uint32_t));
  const View counter{buffer.get()};
  const auto handed_on = device().create_event();
  const std::array increments{parts.most->prepare(ops::Increment{}),
                              parts.spare->prepare(ops::Increment{})};
  const std::array sides{parts.most->create_stream(), parts.spare->create_stream()};
  const auto stream = device().create_stream();
  const auto captured = stream->capture([&] {
    stream->record(*handed_on);
    for (size_t side = 0; side < sides.size(); ++side) {
      sides[side]->wait_event(*handed_on);
      sides[side]->pause(0.01);
      increments[side]->launch(*sides[side], {counter});
      sides[side]->record(*handed_on);
    }
    stream->wait_event(*handed_on);
  });
  stream->fill(counter, 0, sizeof(uint32_t));
  stream->replay(*captured);
  stream->replay(*captured);
  uint32_t count = 0;
  stream->read(&count, counter, sizeof count);
  EXPECT_EQ(count, 4U);
}

}  // namespace
}  // namespace accelbench::conformance
