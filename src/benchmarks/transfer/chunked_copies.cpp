// The mode `chunked`: a pipeline of chunks for each lane, and the tuning of their size and threads.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "benchmarks/transfer/copy_strategy.hpp"
#include "core/statistics.hpp"
#include "core/units.hpp"
#include "host/cache.hpp"
#include "os/clock.hpp"
#include "os/threads.hpp"

namespace accelbench::transfer {
namespace {

constexpr int64_t kSmallestChunk = 256 * kKiB;
constexpr int64_t kLongestTrial = kGiB;
constexpr int64_t kChunksInRing = 8;
constexpr int64_t kPiece = 128 * kKiB;
// Chunks that stay queued behind the one being waited for, so that the link never idles.
constexpr int64_t kQueuedAhead = 3;
static_assert(kQueuedAhead < kChunksInRing);

struct ChunkSetting {
  /// The bytes in each of the device's copies.
  int64_t chunk_size = 0;
  /// For each lane.
  int threads = 0;
  bool streaming_stores = false;
};

/// Copies one lane's bytes in chunks, with a pool of threads.
class ChunkPipeline : public Handle {
 public:
  /// Readies a copy of the first `bytes` of the lane's current slot.
  virtual void begin(int64_t bytes, const ChunkSetting& setting) = 0;
  /// Each thread of the pool calls this once. The data has arrived when all have returned.
  virtual void work(int thread) = 0;
};

/// For memory that the device can reach: each thread queues chunks on a stream of its own.
class DirectPipeline final : public ChunkPipeline {
 public:
  DirectPipeline(const Lane& lane, int most_threads) : lane_(lane), streams_(most_threads) {
    for (auto& stream : streams_) stream = lane.route().device().create_stream();
  }

  void begin(int64_t bytes, const ChunkSetting& setting) override {
    bytes_ = bytes;
    chunk_size_ = setting.chunk_size;
    next_ = 0;
  }

  void work(int thread) override {
    Stream& stream = *streams_[thread];
    for (int64_t at = next_.fetch_add(chunk_size_); at < bytes_;
         at = next_.fetch_add(chunk_size_)) {
      lane_.enqueue(stream, at, std::min(chunk_size_, bytes_ - at));
    }
    stream.synchronize();
  }

 private:
  const Lane& lane_;
  std::vector<std::unique_ptr<Stream>> streams_;
  int64_t bytes_ = 0;
  int64_t chunk_size_ = 0;
  std::atomic<int64_t> next_ = 0;
};

struct alignas(64) Counter {
  std::atomic<int64_t> value = 0;
};

/// For pageable memory, which passes through a ring of pinned chunks. It needs two threads or more.
///
/// Thread 0 alone talks to the device, in large copies on one stream: calls from many threads
/// queue on the driver's lock, and copies on many streams leave gaps on the link. The other
/// threads share each chunk's host copy, piece by piece, so a chunk is ready soon after its turn.
class StagedPipeline final : public ChunkPipeline {
 public:
  StagedPipeline(const Lane& lane, int64_t largest_chunk)
      : lane_(lane),
        to_device_(lane.route().from == nullptr),
        ring_(Endpoint::on_host(lane.route().device(), kChunksInRing * largest_chunk,
                                {.pinned = why_unpinned(lane.route().device()).empty()})),
        stream_(lane.route().device().create_stream()) {
    for (auto& event : device_done_) event = lane.route().device().create_event();
  }

  void begin(int64_t bytes, const ChunkSetting& setting) override {
    bytes_ = bytes;
    setting_ = setting;
    next_piece_.value = 0;
    open_to_host_.value = to_device_ ? kChunksInRing : 0;
    for (Counter& done : host_done_) done.value = 0;
    abandoned_ = false;
  }

  void work(int thread) override {
    if (thread > 0) return copy_pieces();
    try {
      drive_device();
    } catch (...) {
      abandoned_ = true;
      throw;
    }
  }

 private:
  int64_t bytes_in(int64_t chunk) const {
    return std::min(setting_.chunk_size, bytes_ - chunk * setting_.chunk_size);
  }
  std::byte* buffer_of(int64_t chunk) const {
    return ring_->host_address() + chunk % kChunksInRing * setting_.chunk_size;
  }

  /// Waits are microseconds long, so sleeping would cost more than they do.
  bool await(const Counter& counter, int64_t least) const {
    while (counter.value.load(std::memory_order_acquire) < least) {
      if (abandoned_) return false;
      std::this_thread::yield();
    }
    return true;
  }

  void drive_device() {
    const int64_t chunks = ceil_div(bytes_, setting_.chunk_size);
    for (int64_t chunk = 0; chunk < chunks + kQueuedAhead; ++chunk) {
      if (chunk < chunks) enqueue(chunk);
      if (const int64_t oldest = chunk - kQueuedAhead; oldest >= 0) {
        device_done_[oldest % kChunksInRing]->wait();
        open_to_host_.value.store(oldest + 1 + (to_device_ ? kChunksInRing : 0),
                                  std::memory_order_release);
      }
    }
  }

  void enqueue(int64_t chunk) {
    // The host must have filled this chunk, or emptied the one that was in its place.
    if (const int64_t hosts_chunk = to_device_ ? chunk : chunk - kChunksInRing; hosts_chunk >= 0) {
      Counter& done = host_done_[chunk % kChunksInRing];
      await(done, bytes_in(hosts_chunk));
      done.value = 0;
    }
    const View on_device = lane_.device_view(chunk * setting_.chunk_size);
    if (to_device_) {
      stream_->upload(on_device, buffer_of(chunk), bytes_in(chunk), lane_.engine());
    } else {
      stream_->download(buffer_of(chunk), on_device, bytes_in(chunk), lane_.engine());
    }
    stream_->record(*device_done_[chunk % kChunksInRing]);
  }

  void copy_pieces() {
    const int64_t pieces_per_chunk = ceil_div(setting_.chunk_size, kPiece);
    while (true) {
      const int64_t piece = next_piece_.value++;
      const int64_t chunk = piece / pieces_per_chunk;
      const int64_t offset = piece % pieces_per_chunk * kPiece;
      const int64_t bytes = std::min(kPiece, bytes_in(chunk) - offset);
      if (bytes <= 0 || !await(open_to_host_, chunk + 1)) return;

      std::byte* to = buffer_of(chunk) + offset;
      std::byte* from = lane_.host_address(chunk * setting_.chunk_size + offset);
      if (!to_device_) std::swap(to, from);
      if (setting_.streaming_stores) {
        host::streaming_copy(to, from, bytes);
      } else {
        std::memcpy(to, from, static_cast<size_t>(bytes));
      }
      host_done_[chunk % kChunksInRing].value += bytes;
    }
  }

  Counter next_piece_;
  Counter open_to_host_;                          // chunks below this may be copied by the host
  std::array<Counter, kChunksInRing> host_done_;  // bytes, in each place of the ring

  const Lane& lane_;
  bool to_device_;
  std::atomic<bool> abandoned_ = false;
  int64_t bytes_ = 0;
  ChunkSetting setting_;
  std::unique_ptr<Endpoint> ring_;
  std::array<std::unique_ptr<Event>, kChunksInRing> device_done_;
  std::unique_ptr<Stream> stream_;
};

/// The settings that tuning may try.
struct Bounds {
  int64_t largest_chunk;
  int fewest_threads;
  int most_threads;

  static Bounds of(int64_t lanes, int64_t size, bool staged) {
    const int64_t cpus = std::ssize(host::Topology::of_this_host().everything().cpus);
    // One thread that loses its core stalls the rest, so telemetry and the system get their own.
    const int64_t spare = std::min<int64_t>(cpus / 4, 2);
    const auto useful =
        static_cast<int>(std::min((cpus - spare) / lanes, ceil_div(size, kSmallestChunk) + 1));
    const int64_t whole = round_up(size, 4 * kKiB);
    // Without staging, threads only queue copies, and a few are plenty.
    if (!staged) return {std::min(whole, 64 * kMiB), 1, std::clamp(useful, 1, 4)};
    return {std::min(whole, 16 * kMiB), 2, std::clamp(useful, 2, 32)};
  }
};

class ChunkedCopies final : public CopyStrategy {
 public:
  explicit ChunkedCopies(Lanes& lanes)
      : lanes_(lanes), size_(lanes.front()->size()), staged_(lanes.front()->has_pageable_end()) {
    const Bounds bounds = Bounds::of(std::ssize(lanes), size_, staged_);
    for (const auto& lane : lanes) {
      if (staged_) {
        pipelines_.push_back(std::make_unique<StagedPipeline>(*lane, bounds.largest_chunk));
      } else {
        pipelines_.push_back(std::make_unique<DirectPipeline>(*lane, bounds.most_threads));
      }
    }
    tune(bounds);
  }

  Sample copy(double delay) override { return copy_first(size_, delay); }

  Fields implementation() const override {
    Fields chosen{{"chunk_size", std::min(setting_.chunk_size, size_)},
                  {"threads", int64_t{setting_.threads}},
                  {"settings_timed", settings_timed_}};
    if (staged_) chosen.set("host_stores", setting_.streaming_stores ? "streaming" : "cached");
    if (staged_ && !why_unpinned(lanes_.front()->route().device()).empty())
      chosen.set("staging", "pageable");
    return chosen;
  }

 private:
  void adopt(const ChunkSetting& setting) {
    const bool same_team = setting.threads == setting_.threads;
    setting_ = setting;
    if (same_team) return;
    team_ = std::make_unique<ThreadTeam>(static_cast<int>(lanes_.size()) * setting.threads);
    team_->run([&](int member) {
      host::Topology::of_this_host().bind_this_thread(
          locality_of(lanes_[member / setting.threads]->route().device()));
    });
  }

  Sample copy_first(int64_t bytes, double delay) {
    for (const auto& pipeline : pipelines_) pipeline->begin(bytes, setting_);
    std::vector<double> finished(team_->size());
    const Stopwatch clock;
    team_->run([&](int member) {
      pipelines_[member / setting_.threads]->work(member % setting_.threads);
      if (member == 0) wait_seconds(delay);
      finished[member] = clock.seconds();
    });
    Sample sample{.seconds = std::ranges::max(finished)};
    for (auto first = finished.begin(); first != finished.end(); first += setting_.threads)
      sample.of_lane.push_back(*std::max_element(first, first + setting_.threads));
    return sample;
  }

  /// The median of a few trials; of fewer if it is plainly worse than `to_beat`.
  double time_of(const ChunkSetting& setting, double to_beat) {
    constexpr double kHopeless = 1.2;
    constexpr size_t kTrials = 5;
    constexpr double kSecondsOfTrials = 0.01;
    adopt(setting);
    ++settings_timed_;
    std::vector<double> trials;
    for (const Stopwatch spent; trials.size() < kTrials || spent.seconds() < kSecondsOfTrials;) {
      for (const auto& lane : lanes_) lane->begin_sample();
      trials.push_back(copy_first(std::min(size_, kLongestTrial), 0).seconds);
      if (trials.size() == 2 && std::ranges::min(trials) > kHopeless * to_beat) break;
    }
    return median(trials);
  }

  /// Improves one choice at a time: the stores, the chunk size, then the threads.
  void tune(const Bounds& bounds) {
    const auto halved = [](int64_t chunk) { return chunk / 2 / (4 * kKiB) * (4 * kKiB); };
    const int64_t first_chunk =
        std::min(std::max(halved(bounds.largest_chunk), kSmallestChunk), bounds.largest_chunk);
    ChunkSetting best{
        .chunk_size = first_chunk, .threads = bounds.most_threads, .streaming_stores = staged_};
    double best_time = time_of(best, INFINITY);
    const auto is_near_best = [&](const ChunkSetting& setting) {
      constexpr double kFallingOff = 1.15;
      const double time = time_of(setting, best_time);
      if (time < best_time) std::tie(best, best_time) = std::pair(setting, time);
      return time < kFallingOff * best_time;
    };

    if (staged_) {
      is_near_best({first_chunk, best.threads, false});
      // Cached stores win only while the ring fits in the cache, which other tenants may share.
      if (halved(first_chunk) >= kSmallestChunk)
        is_near_best({halved(first_chunk), best.threads, false});
    }
    for (int64_t chunk = bounds.largest_chunk; chunk >= kSmallestChunk; chunk = halved(chunk)) {
      if (chunk != first_chunk && !is_near_best({chunk, best.threads, best.streaming_stores}) &&
          chunk < first_chunk)
        break;
    }
    for (int threads = best.threads * 3 / 4; threads >= bounds.fewest_threads;
         threads = threads * 3 / 4) {
      if (!is_near_best({best.chunk_size, threads, best.streaming_stores})) break;
    }
    adopt(best);
  }

  Lanes& lanes_;
  int64_t size_;
  bool staged_;
  std::vector<std::unique_ptr<ChunkPipeline>> pipelines_;
  ChunkSetting setting_;
  int64_t settings_timed_ = 0;
  std::unique_ptr<ThreadTeam> team_;
};

}  // namespace

std::unique_ptr<CopyStrategy> chunked_copies(Lanes& lanes) {
  return std::make_unique<ChunkedCopies>(lanes);
}

int64_t staging_bytes(int64_t lanes, int64_t size) {
  return lanes * kChunksInRing * Bounds::of(lanes, size, true).largest_chunk;
}

}  // namespace accelbench::transfer
