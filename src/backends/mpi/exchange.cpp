#include <fcntl.h>
#include <fmt/core.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "backends/hip/scratch.hpp"
#include "backends/mpi/interfaces.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "device/backend.hpp"
#include "device/communicator.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"

namespace accelbench::mpi {
namespace {

/// MPI has no bfloat16.
template <Reduction kReduction>
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's
void combine_bf16(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
  const auto* from = static_cast<const uint16_t*>(in);
  auto* into = static_cast<uint16_t*>(in_out);
  for (int i = 0, end = *count; i < end; ++i) {
    const float a = from_bf16(from[i]);
    const float b = from_bf16(into[i]);
    into[i] = to_bf16(kReduction == Reduction::max ? std::max(a, b) : a + b);
  }
}

template <Reduction kReduction>
MPI_Op bf16_op() {
  static MPI_Op op = [] {
    MPI_Op made = MPI_OP_NULL;
    MPI_Op_create(combine_bf16<kReduction>, /*commute=*/1, &made);
    return made;
  }();
  return op;
}

template <typename Number, typename Change>
void change_each(void* values, int64_t count, Change change) {
  auto* first = static_cast<Number*>(values);
  std::transform(first, first + count, first, change);
}

struct Reducer {
  MPI_Datatype type;
  MPI_Op op;
};

/// An average is a sum here, which `divide` finishes. Throws Unsupported.
Reducer reducer_for(DType dtype, Reduction reduction) {
  const bool is_max = reduction == Reduction::max;
  MPI_Op op = is_max ? MPI_MAX : MPI_SUM;
  switch (dtype) {
    case DType::fp32:
      return {MPI_FLOAT, op};
    case DType::bf16:
      return {MPI_UINT16_T, is_max ? bf16_op<Reduction::max>() : bf16_op<Reduction::sum>()};
    case DType::int32:
      return {MPI_INT32_T, op};
    case DType::byte:
      return {MPI_UINT8_T, op};
    default:
      throw Unsupported(fmt::format("ranks cannot reduce {}", name_of(dtype)));
  }
}

void divide(void* values, int64_t count, DType dtype, int divisor) {
  const auto real = static_cast<float>(divisor);
  if (dtype == DType::fp32) {
    change_each<float>(values, count, [=](float sum) { return sum / real; });
  } else if (dtype == DType::bf16) {
    change_each<uint16_t>(values, count,
                          [=](uint16_t sum) { return to_bf16(from_bf16(sum) / real); });
  } else if (dtype == DType::int32) {
    change_each<int32_t>(values, count, [=](int32_t sum) { return sum / divisor; });
  } else {
    change_each<uint8_t>(values, count,
                         [=](uint8_t sum) { return static_cast<uint8_t>(sum / divisor); });
  }
}

// MPI counts in `int`.
constexpr int64_t kLargestPiece = kGiB;

void check(int status, const char* doing) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw CommunicationError(fmt::format("{}: {}", doing, text.data()));
}

/// Calls `work(first, count)` on pieces that MPI can count.
template <typename Work>
void in_pieces(int64_t count, Work work) {
  for (int64_t first = 0; first < count; first += kLargestPiece)
    work(first, static_cast<int>(std::min(kLargestPiece, count - first)));
}

std::byte* at(void* data, int64_t offset) { return static_cast<std::byte*>(data) + offset; }
const std::byte* at(const void* data, int64_t offset) {
  return static_cast<const std::byte*>(data) + offset;
}

/// Any number of bytes, as a count of a type.
class Bytes {
 public:
  explicit Bytes(int64_t bytes) {
    if (bytes <= INT_MAX) {
      count_ = static_cast<int>(bytes);
      return;
    }
    std::array<MPI_Datatype, 2> types{MPI_BYTE, MPI_BYTE};
    check(MPI_Type_contiguous(kLargestPiece, MPI_BYTE, types.data()), "describing a message");
    const std::array lengths{static_cast<int>(bytes / kLargestPiece),
                             static_cast<int>(bytes % kLargestPiece)};
    const std::array<MPI_Aint, 2> offsets{0, bytes - lengths[1]};
    check(MPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type_),
          "describing a message");
    MPI_Type_commit(&type_);
    MPI_Type_free(types.data());
  }
  ~Bytes() {
    if (type_ != MPI_BYTE) MPI_Type_free(&type_);
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;

  int count() const { return count_; }
  MPI_Datatype type() const { return type_; }

 private:
  int count_ = 1;
  MPI_Datatype type_ = MPI_BYTE;
};

/// Open MPI keeps a file in /dev/shm for each rank until that rank or `mpirun` ends in good order,
/// so a job that is killed leaves its memory taken. A mapping needs no name, so this unlinks those
/// that this process has mapped, and returns the ones that no other got to first.
std::vector<std::string> unlink_segments() {
  std::vector<std::string> unlinked;
  for (const std::string& line : split(read_system_file("/proc/self/maps"), '\n')) {
    // As Open MPI 4 and 5 name them.
    for (const char* prefix : {"/dev/shm/vader_segment.", "/dev/shm/sm_segment."}) {
      const size_t start = line.find(prefix);
      if (start != std::string::npos && unlink(line.c_str() + start) == 0)
        unlinked.push_back(line.substr(start));
    }
  }
  return unlinked;
}

/// Makes empty files, because `MPI_Finalize` complains of any that it cannot unlink.
void restore_names(const std::vector<std::string>& paths) {
  for (const std::string& path : paths)
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

class MpiExchange final : public Exchange {
 public:
  explicit MpiExchange(MPI_Comm ranks) : ranks_(ranks) {
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
    // Once every rank has started, each has mapped its neighbours' segments.
    if (ranks_ == MPI_COMM_WORLD && MPI_Barrier(ranks_) == MPI_SUCCESS)
      unlinked_ = unlink_segments();
  }
  ~MpiExchange() override {
    if (ranks_ == MPI_COMM_WORLD) {
      restore_names(unlinked_);
      MPI_Finalize();
    } else {
      MPI_Comm_free(&ranks_);
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void barrier() override { check(MPI_Barrier(ranks_), "MPI barrier"); }

  void idle_barrier() override {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Ibarrier(ranks_, &request), "MPI barrier");
    for (int done = 0; done == 0;) {
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI barrier");
      if (done == 0) std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }

  void broadcast(void* data, int64_t bytes, int root) override {
    in_pieces(bytes, [&](int64_t first, int count) {
      check(MPI_Bcast(at(data, first), count, MPI_BYTE, root, ranks_), "MPI broadcast");
    });
  }

  void all_gather(void* to, const void* from, int64_t bytes_each) override {
    const Bytes part(bytes_each);
    check(MPI_Allgather(from == at(to, rank_ * bytes_each) ? MPI_IN_PLACE : from, part.count(),
                        part.type(), to, part.count(), part.type(), ranks_),
          "MPI all-gather");
  }

  void all_to_all(void* to, const void* from, int64_t bytes_each) override {
    const Bytes part(bytes_each);
    check(MPI_Alltoall(from, part.count(), part.type(), to, part.count(), part.type(), ranks_),
          "MPI all-to-all");
  }

  void all_reduce(void* to, const void* from, int64_t count, DType dtype,
                  Reduction reduction) override {
    const Reducer reducer = reducer_for(dtype, reduction);
    in_pieces(count, [&](int64_t first, int length) {
      const int64_t offset = first * size_of(dtype);
      check(MPI_Allreduce(to == from ? MPI_IN_PLACE : at(from, offset), at(to, offset), length,
                          reducer.type, reducer.op, ranks_),
            "MPI all-reduce");
    });
    if (reduction == Reduction::average) divide(to, count, dtype, size_);
  }

  void reduce_scatter(void* to, const void* from, int64_t count_each, DType dtype,
                      Reduction reduction) override {
    const Reducer reducer = reducer_for(dtype, reduction);
    const int64_t part = count_each * size_of(dtype);
    // MPI's own way of working in place would overwrite the other ranks' parts.
    std::vector<std::byte> apart(to == at(from, rank_ * part) ? part : 0);
    void* result = apart.empty() ? to : apart.data();
    if (count_each * size_ <= INT_MAX) {
      check(MPI_Reduce_scatter_block(from, result, static_cast<int>(count_each), reducer.type,
                                     reducer.op, ranks_),
            "MPI reduce-scatter");
    } else {
      for (int root = 0; root < size_; ++root) {
        in_pieces(count_each, [&](int64_t first, int length) {
          const int64_t offset = first * size_of(dtype);
          check(MPI_Reduce(at(from, root * part + offset), at(result, offset), length, reducer.type,
                           reducer.op, root, ranks_),
                "MPI reduce");
        });
      }
    }
    if (!apart.empty()) std::memcpy(to, apart.data(), apart.size());
    if (reduction == Reduction::average) divide(to, count_each, dtype, size_);
  }

  void send_receive(std::span<const HostSend> sends,
                    std::span<const HostReceive> receives) override {
    std::vector<MPI_Request> requests;
    for (const HostReceive& message : receives) {
      in_pieces(message.bytes, [&](int64_t first, int count) {
        check(MPI_Irecv(at(message.data, first), count, MPI_BYTE, message.peer, 0, ranks_,
                        &requests.emplace_back()),
              "MPI receive");
      });
    }
    for (const HostSend& message : sends) {
      in_pieces(message.bytes, [&](int64_t first, int count) {
        check(MPI_Isend(at(message.data, first), count, MPI_BYTE, message.peer, 0, ranks_,
                        &requests.emplace_back()),
              "MPI send");
      });
    }
    check(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE),
          "MPI send and receive");
  }

  std::unique_ptr<Exchange> subset(int colour) override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(ranks_, colour, rank_, &part), "splitting an MPI group");
    return std::make_unique<MpiExchange>(part);
  }

  LibraryInfo library() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string_view all = text.data();  // "Open MPI v4.1.4, package: ..."
    return {.name = "MPI",
            .version = printable(trim(all.substr(0, all.find_first_of(",\n")))),
            .path = library_path_of(reinterpret_cast<void*>(&MPI_Init_thread))};
  }

 private:
  MPI_Comm ranks_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<std::string> unlinked_;
};

}  // namespace
}  // namespace accelbench::mpi

const char* accelbench_plugin_version() { return ACCELBENCH_VERSION; }

accelbench::Exchange* accelbench_join_ranks() {
  accelbench::mpi::avoid_host_only_interfaces();
  // An MPI that is built for ROCm starts AMD's runtime, before the hip back end can set this.
  const bool is_users = std::getenv(accelbench::hip::kKeepScratch) != nullptr;
  setenv(accelbench::hip::kKeepScratch, "1", /*replace=*/0);
  int threading = 0;
  accelbench::mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading),
                         "starting MPI");
  if (!is_users) unsetenv(accelbench::hip::kKeepScratch);
  auto world = std::make_unique<accelbench::mpi::MpiExchange>(MPI_COMM_WORLD);
  // The cpu back end communicates from its streams' threads.
  if (threading < MPI_THREAD_MULTIPLE)
    throw accelbench::Unsupported("this MPI does not offer MPI_THREAD_MULTIPLE");
  return world.release();
}
