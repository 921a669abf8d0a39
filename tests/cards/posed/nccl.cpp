// NCCL or RCCL between the processes of one host, through memory that they share.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <span>
#include <utility>

#include "cards/posed/pose.hpp"
#include "core/dtype.hpp"
#include "nccl_platform.hpp"

namespace cards {

/// From one rank to another. The sender fills it when it is empty.
struct Mailbox {
  std::atomic<size_t> filled;
  std::array<std::byte, 1 << 17> data;
};

using Mailboxes = std::array<std::array<Mailbox, kMostCards>, kMostCards>;

}  // namespace cards

struct ncclComm {
  int rank;
  int size;
  int card;
  cards::Mailboxes* mailboxes;
};

namespace cards {
namespace {

constexpr double kCollectiveLatency = 20e-6;

struct Message {
  int peer;
  bool is_sent;
  std::byte* data;
  size_t bytes;
};

/// Whether any of it moved.
bool advance(const ncclComm& ranks, Message& message) {
  Mailbox& box = message.is_sent ? (*ranks.mailboxes)[ranks.rank][message.peer]
                                 : (*ranks.mailboxes)[message.peer][ranks.rank];
  if ((box.filled == 0) != message.is_sent) return false;
  const size_t bytes = std::min(message.bytes, box.data.size());
  if (message.is_sent) {
    std::memcpy(box.data.data(), message.data, bytes);
    if (message.peer != ranks.rank && card_of(message.data) != kNoCard)
      send_from(ranks.card, box.data.data(), bytes);
  } else {
    require(box.filled == bytes, "a send and its receive differ in size");
    std::memcpy(message.data, box.data.data(), bytes);
  }
  box.filled = message.is_sent ? bytes : 0;
  message.data += bytes;
  message.bytes -= bytes;
  return true;
}

/// Messages that share a mailbox keep their order.
void deliver(const ncclComm& ranks, std::vector<Message> messages) {
  while (std::erase_if(messages, [](const Message& each) { return each.bytes == 0; }),
         !messages.empty()) {
    std::set<std::pair<int, bool>> taken;
    bool moved = false;
    for (Message& each : messages)
      moved |= taken.emplace(each.peer, each.is_sent).second && advance(ranks, each);
    if (!moved) usleep(50);
  }
}

std::byte* bytes_at(const void* memory) {
  return static_cast<std::byte*>(const_cast<void*>(memory));
}

/// Each rank sends rank `r` the bytes at `r * stride`. Returns what came, in rank order.
std::vector<std::byte> collect(const ncclComm& ranks, const void* from, size_t bytes,
                               size_t stride = 0) {
  std::vector<std::byte> all(bytes * ranks.size);
  std::vector<Message> messages;
  for (int peer = 0; peer < ranks.size; ++peer) {
    messages.push_back({peer, true, bytes_at(from) + peer * stride, bytes});
    messages.push_back({peer, false, all.data() + peer * bytes, bytes});
  }
  deliver(ranks, messages);
  return all;
}

ncclResult_t submit(ncclComm_t ranks, GPU(Stream_t) stream, const void* to, size_t bytes,
                    std::function<void()> run) {
  require(stream->card == ranks->card, "NCCL was given another card's stream");
  require(to == nullptr || card_of(to) == ranks->card, "NCCL was given another card's memory");
  const double seconds = static_cast<double>(bytes) / pose().peer_rate(ranks->card);
  return stream->enqueue({kCollectiveLatency + seconds, std::move(run)}) == GPU(Success)
             ? ncclSuccess
             : ncclUnhandledCudaError;
}

ncclResult_t reduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                    ncclComm_t ranks, GPU(Stream_t) stream, bool scatters) {
  require(type == ncclFloat32 || type == ncclBfloat16, "posed cards reduce only fp32 and bf16");
  const auto dtype = type == ncclFloat32 ? accelbench::DType::fp32 : accelbench::DType::bf16;
  const size_t bytes = count * size_of(dtype);
  return submit(ranks, stream, to, 2 * bytes, [=] {
    std::vector<float> terms(count * ranks->size);
    decode(dtype, collect(*ranks, from, bytes, scatters ? bytes : 0).data(), terms.data(),
           std::ssize(terms));
    for (size_t i = count; i < terms.size(); ++i) {
      float& result = terms[i % count];
      result = op == ncclMax ? std::max(result, terms[i]) : result + terms[i];
    }
    for (size_t i = 0; op == ncclAvg && i < count; ++i) terms[i] /= static_cast<float>(ranks->size);
    encode(dtype, terms.data(), bytes_at(to), static_cast<int64_t>(count));
  });
}

/// The calls since `ncclGroupStart`.
struct Group {
  ncclComm_t ranks = nullptr;
  GPU(Stream_t) stream = nullptr;
  std::vector<Message> messages;
};

thread_local Group group;

ncclResult_t add_to_group(const Message& message, ncclComm_t ranks, GPU(Stream_t) stream) {
  require(card_of(message.data) == ranks->card, "NCCL was given another card's memory");
  group.ranks = ranks;
  group.stream = stream;
  group.messages.push_back(message);
  return ncclSuccess;
}

}  // namespace

// Whatever is not reduced comes as bytes.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (!collectives_can_start()) return ncclSystemError;
  const int file = memfd_create("posed-nccl", MFD_CLOEXEC);
  std::snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
  return ftruncate(file, sizeof(Mailboxes)) == 0 ? ncclSuccess : ncclSystemError;
}

/// Like NCCL, it refuses two ranks on one card of one host.
ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int size, ncclUniqueId id, int rank) {
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  void* shared = mmap(nullptr, sizeof(Mailboxes), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (shared == MAP_FAILED || size > kMostCards) return ncclSystemError;
  const ncclComm joined{rank, size, current_card(), static_cast<Mailboxes*>(shared)};
  const char* host = std::getenv("NCCL_HOSTID");
  const size_t place =
      std::hash<std::string>()(fmt::format("{} {}", joined.card, host == nullptr ? "" : host));
  const std::vector<std::byte> all = collect(joined, &place, sizeof place);
  const std::span places(reinterpret_cast<const size_t*>(all.data()), size);
  if (std::set(places.begin(), places.end()).size() < places.size()) return ncclInvalidUsage;
  note(fmt::format("rank {} of {} on card {}", rank, size, joined.card));
  *ranks = new ncclComm(joined);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t ranks) {
  munmap(ranks->mailboxes, sizeof(Mailboxes));
  delete ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t ranks) { return ncclCommDestroy(ranks); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* status) {
  *status = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t ranks, GPU(Stream_t) stream) {
  return reduce(from, to, count, type, op, ranks, stream, /*scatters=*/false);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t ranks, GPU(Stream_t) stream) {
  return reduce(from, to, count, type, op, ranks, stream, /*scatters=*/true);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t bytes, ncclDataType_t,
                           ncclComm_t ranks, GPU(Stream_t) stream) {
  return submit(ranks, stream, to, bytes * ranks->size,
                [=] { std::ranges::copy(collect(*ranks, from, bytes), bytes_at(to)); });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t bytes, ncclDataType_t, int root,
                           ncclComm_t ranks, GPU(Stream_t) stream) {
  return submit(ranks, stream, to, bytes, [=] {
    std::memcpy(to, collect(*ranks, from, bytes).data() + root * bytes, bytes);
  });
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclSend(const void* from, size_t bytes, ncclDataType_t, int peer, ncclComm_t ranks,
                      GPU(Stream_t) stream) {
  return add_to_group({peer, true, bytes_at(from), bytes}, ranks, stream);
}

ncclResult_t ncclRecv(void* to, size_t bytes, ncclDataType_t, int peer, ncclComm_t ranks,
                      GPU(Stream_t) stream) {
  return add_to_group({peer, false, bytes_at(to), bytes}, ranks, stream);
}

ncclResult_t ncclGroupEnd() {
  const Group ended = std::exchange(group, {});
  if (ended.messages.empty()) return ncclSuccess;
  size_t bytes = 0;
  for (const Message& each : ended.messages) bytes += each.bytes;
  return submit(ended.ranks, ended.stream, nullptr, bytes,
                [ended] { deliver(*ended.ranks, ended.messages); });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
