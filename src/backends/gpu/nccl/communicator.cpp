// The module that links NCCL, or a library with its interface, whose header the vendor's
// `nccl_platform.hpp` includes.

#include "device/communicator.hpp"

#include <fmt/core.h>

#include <thread>
#include <utility>

#include "backends/gpu/nccl/network_log.hpp"
#include "backends/gpu/runtime/memory.hpp"
#include "backends/gpu/runtime/modules.hpp"
#include "backends/gpu/runtime/stream.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "nccl_platform.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"

namespace accelbench::gpu::nccl {
namespace {

constexpr const char* kLibrary = kCollectivesLibrary;

bool is_idle(Stream& stream) {
  const GPU(Error_t) status = GPU(StreamQuery)(queue_of(stream).stream);
  if (status == GPU(ErrorNotReady)) {
    forget_error();
    return false;
  }
  check(status, "waiting for the device");
  return true;
}

std::string describe(ncclResult_t status, const char* doing) {
  const std::string_view detail = trim(ncclGetLastError(nullptr));
  return fmt::format("{} {}: {}{}{}", kLibrary, doing, ncclGetErrorString(status),
                     detail.empty() ? "" : "; ", detail);
}

/// A failure that the user's own setting explains accuses no hardware.
void check_set_up(ncclResult_t status, const char* doing) {
  if (status == ncclSuccess) return;
  if (const std::string setting = refused_setting(); !setting.empty())
    throw Unsupported(describe(status, doing) + "; " + setting);
  throw CommunicationError(describe(status, doing));
}

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::fp32:
      return ncclFloat32;
    case DType::bf16:
      return ncclBfloat16;
    case DType::int32:
      return ncclInt32;
    case DType::byte:
      return ncclUint8;
    default:
      throw Unsupported(fmt::format("ranks cannot reduce {}", name_of(dtype)));
  }
}

ncclRedOp_t op_of(Reduction reduction) {
  if (reduction == Reduction::sum) return ncclSum;
  return reduction == Reduction::average ? ncclAvg : ncclMax;
}

/// Counts as one wait for other ranks, from a call until the stream has finished it.
class Waiting {
 public:
  explicit Waiting(const Exchange& ranks) : waits_(ranks.waits()) {}
  ~Waiting() { end(); }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

  void begin() {
    if (!std::exchange(is_counted_, true)) ++*waits_;
  }
  void end() {
    if (std::exchange(is_counted_, false)) --*waits_;
  }

 private:
  std::shared_ptr<std::atomic<int>> waits_;
  bool is_counted_ = false;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Exchange& ranks, int device, double deadline)
      : rank_(ranks.rank()),
        size_(ranks.size()),
        device_(device),
        deadline_(deadline),
        waiting_(ranks) {
    waiting_.begin();
    start_network_log();
    select(device_);
    struct {
      ncclUniqueId id;
      ncclResult_t status;
    } meeting{};
    if (rank_ == 0) meeting.status = ncclGetUniqueId(&meeting.id);
    ranks.broadcast(&meeting, sizeof meeting, 0);
    check_set_up(meeting.status, "set-up on rank 0");
    check_set_up(ncclCommInitRank(&handle_, size_, meeting.id, rank_), "set-up");
    waiting_.end();
  }

  ~NcclCommunicator() override {
    if (handle_ != nullptr) ncclCommDestroy(handle_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Stream& stream, View to, View from, int64_t count, DType dtype,
                  Reduction reduction) override {
    check(ncclAllReduce(address(from), address(to), count, type_of(dtype), op_of(reduction),
                        handle(), queue_of(stream).stream),
          "all-reduce");
  }

  void reduce_scatter(Stream& stream, View to, View from, int64_t count_each, DType dtype,
                      Reduction reduction) override {
    check(ncclReduceScatter(address(from), address(to), count_each, type_of(dtype),
                            op_of(reduction), handle(), queue_of(stream).stream),
          "reduce-scatter");
  }

  void all_gather(Stream& stream, View to, View from, int64_t bytes_each) override {
    check(ncclAllGather(address(from), address(to), bytes_each, ncclUint8, handle(),
                        queue_of(stream).stream),
          "all-gather");
  }

  /// As sends and receives, which every version has.
  void all_to_all(Stream& stream, View to, View from, int64_t bytes_each) override {
    std::vector<DeviceMessage> sends(size_);
    std::vector<DeviceMessage> receives(size_);
    for (int peer = 0; peer < size_; ++peer) {
      sends[peer] = {peer, from.at(peer * bytes_each), bytes_each};
      receives[peer] = {peer, to.at(peer * bytes_each), bytes_each};
    }
    send_receive(stream, sends, receives);
  }

  void broadcast(Stream& stream, View to, View from, int64_t bytes, int root) override {
    check(ncclBroadcast(address(rank_ == root ? from : to), address(to), bytes, ncclUint8, root,
                        handle(), queue_of(stream).stream),
          "broadcast");
  }

  void send_receive(Stream& stream, std::span<const DeviceMessage> sends,
                    std::span<const DeviceMessage> receives) override {
    ncclComm_t ranks = handle();
    const auto queue = queue_of(stream).stream;
    // A group that has begun must end, whatever fails inside it.
    ncclResult_t status = ncclGroupStart();
    for (const DeviceMessage& each : sends) {
      if (status == ncclSuccess && each.bytes > 0)
        status = ncclSend(address(each.data), each.bytes, ncclUint8, each.peer, ranks, queue);
    }
    for (const DeviceMessage& each : receives) {
      if (status == ncclSuccess && each.bytes > 0)
        status = ncclRecv(address(each.data), each.bytes, ncclUint8, each.peer, ranks, queue);
    }
    const ncclResult_t ended = ncclGroupEnd();
    check(status == ncclSuccess ? ended : status, "send and receive");
  }

  void wait(Stream& stream) override {
    const Stopwatch waited;
    for (bool idle = false; !idle; std::this_thread::yield()) {
      idle = is_idle(stream);
      ncclResult_t status = ncclSuccess;
      check(ncclCommGetAsyncError(handle(), &status), "status");
      check(status, "communication");
      if (!idle && waited.seconds() > deadline_)
        abort(fmt::format("{} did not finish in {} s", kLibrary, deadline_));
    }
    waiting_.end();
  }

  Fields implementation() const override {
    Fields fields{{"library", kLibrary}};
    fields.merge(network_facts());
    return fields;
  }

 private:
  ncclComm_t handle() {
    if (handle_ == nullptr)
      throw CommunicationError(fmt::format("{} has already failed", kLibrary));
    waiting_.begin();
    return handle_;
  }

  void check(ncclResult_t status, const char* doing) {
    if (status != ncclSuccess) abort(describe(status, doing));
  }

  /// Ends the kernels that wait for other ranks, without which no stream could be destroyed.
  [[noreturn]] void abort(const std::string& reason) {
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
    throw CommunicationError(reason);
  }

  int rank_;
  int size_;
  int device_;
  double deadline_;
  Waiting waiting_;
  ncclComm_t handle_ = nullptr;
};

class Nccl final : public CollectivesModule {
 public:
  LibraryInfo library() const override {
    int version = 0;
    ncclGetVersion(&version);
    return {.name = kLibrary,
            .version = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
            .path = library_path_of(reinterpret_cast<void*>(&ncclGetVersion))};
  }

  std::unique_ptr<Communicator> connect(Exchange& ranks, int device, double deadline) override {
    return std::make_unique<NcclCommunicator>(ranks, device, deadline);
  }
};

}  // namespace
}  // namespace accelbench::gpu::nccl

accelbench::gpu::Module* accelbench_module() {
  static accelbench::gpu::nccl::Nccl instance;
  return &instance;
}
