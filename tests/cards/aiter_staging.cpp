// Our side of CK's backward pass, on a posed card. No package has an aiter that is new enough.

#include <gtest/gtest.h>

#include <functional>

#include "backends/hip/aiter/staging.hpp"

namespace accelbench::hip::aiter_attention {
namespace {

using gpu::check;

constexpr int kTable = 42;

/// Queues what CK's `fmha_bwd_launcher` does before its kernels. It counts how often each host
/// function runs, where CK's would free itself twice.
struct Launcher {
  struct Call {
    std::function<void()> run;
    int runs = 0;
  };

  void queue(std::function<void()> run) {
    calls.push_back(std::make_unique<Call>(Call{std::move(run)}));
    const auto once = [](void* data) {
      if (auto* call = static_cast<Call*>(data); ++call->runs == 1) call->run();
    };
    check(hipLaunchHostFunc(stream, once, calls.back().get()), "queueing");
  }

  void prepare(void* workspace, std::shared_ptr<void> pinned) {
    auto* table = static_cast<int*>(pinned.get());
    queue([table] { *table = kTable; });
    check(hipMemcpyAsync(workspace, table, sizeof *table, hipMemcpyHostToDevice, stream), "copy");
    queue([pinned = std::move(pinned)]() mutable { pinned.reset(); });
  }

  hipStream_t stream = nullptr;
  std::vector<std::unique_ptr<Call>> calls;
};

TEST(AiterStaging, AGraphUploadsTheTableAtEachReplayAndRunsNoHostFunctionTwice) {
  Launcher ck;
  check(hipStreamCreateWithFlags(&ck.stream, 0), "stream");
  // A posed card's memory is the host's.
  int* workspace = nullptr;
  check(hipMalloc(&workspace, sizeof *workspace), "allocating");
  Staging staging;
  const auto call = [&] {
    ck.prepare(workspace, staging.lend(sizeof kTable));
    staging.make_replayable(ck.stream);
  };

  call();
  EXPECT_EQ(*workspace, kTable);
  *static_cast<int*>(staging.lend(sizeof kTable).get()) = 0;

  hipGraph_t graph = nullptr;
  hipGraphExec_t executable = nullptr;
  check(hipStreamBeginCapture(ck.stream, hipStreamCaptureModeThreadLocal), "capturing");
  call();
  call();
  check(hipStreamEndCapture(ck.stream, &graph), "capturing");
  check(hipGraphInstantiateWithFlags(&executable, graph, 0), "instantiating");
  for (int replay = 0; replay < 3; ++replay) {
    *workspace = 0;
    check(hipGraphLaunch(executable, ck.stream), "replaying");
    EXPECT_EQ(*workspace, kTable);
  }
  ASSERT_EQ(ck.calls.size(), 6);
  for (const auto& each : ck.calls) EXPECT_EQ(each->runs, 1);

  EXPECT_THROW(staging.lend(2 * sizeof kTable), Unsupported);
  check(hipGraphExecDestroy(executable), "freeing");
  check(hipGraphDestroy(graph), "freeing");
  check(hipStreamDestroy(ck.stream), "freeing");
}

}  // namespace
}  // namespace accelbench::hip::aiter_attention
