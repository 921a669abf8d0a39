#pragma once

// `ops::PeerBarrier` on a GPU: by one block, or at either end of a kernel of many.

#include <algorithm>

#include "backends/gpu/kernels.hpp"
#include "gpu_platform.cuh"

namespace accelbench::gpu {

/// Some of an op's operands, one for each rank that it reaches. A kernel takes it as a grid
/// constant.
template <int kPeers>
struct PeerTable {
  std::byte* of[kPeers];

  static PeerTable from(std::span<std::byte* const> operands) {
    PeerTable table{};
    std::ranges::copy(operands, table.of);
    return table;
  }
};

struct BlockTeam {
  __device__ static int first() { return static_cast<int>(threadIdx.x); }
  __device__ static int size() { return static_cast<int>(blockDim.x); }
  __device__ static void synchronise() { __syncthreads(); }
  __device__ static void publish(uint64_t& flag, uint64_t value) { release_to_system(flag, value); }
  __device__ static uint64_t read(const uint64_t& flag) { return acquire_from_system(flag); }
  __device__ static bool claim(uint64_t& word, uint64_t value) {
    return atomicCAS(reinterpret_cast<unsigned long long*>(&word), 0, value) == 0;
  }
  __device__ static void relax() {}
  __device__ static double seconds() { return static_cast<double>(nanoseconds()) * 1e-9; }
};

/// Every thread of the grid makes each call. A default `op` is no barrier.
struct GridBarrier {
  const ops::PeerBarrier& op;
  std::byte* const* buffers;

  /// A successor that started early would hold the multiprocessors for as long as this waits.
  __device__ void follow_previous_kernel() const {
    if (!op.exists() || !op.waits) pdl_trigger();
    pdl_wait();
  }

  /// The last block to finish runs the barrier, so only one block waits.
  __device__ void after_work(const int32_t* counts) const {
    if (!op.exists()) return;
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) {
      // The device's scope is enough: the barrier's release takes in all that it has seen.
      __threadfence();
      is_last = take_ticket() == gridDim.x - 1;
      if (is_last) __threadfence();
    }
    __syncthreads();
    if (is_last) op.run(BlockTeam{}, counts, buffers);
  }

  /// The first block to come signals, since a later one may not start until others have ended.
  __device__ void before_work() const {
    if (!op.exists()) return;
    __shared__ uint64_t number;
    __shared__ unsigned ticket;
    if (threadIdx.x == 0) {
      number = op.reached(buffers) + 1;
      __threadfence();
      ticket = take_ticket();
      if (ticket == gridDim.x - 1) op.reached(buffers) = number;
    }
    __syncthreads();
    if (ticket == 0) op.signal(BlockTeam{}, nullptr, buffers, number);
    op.wait(BlockTeam{}, buffers, number);
  }

 private:
  /// How many blocks came earlier. The last leaves zero for the next kernel.
  __device__ unsigned take_ticket() const {
    auto* taken = reinterpret_cast<unsigned*>(buffers[op.own] + ops::SignalBuffer::kBlocks);
    const unsigned ticket = atomicAdd(taken, 1U);
    if (ticket == gridDim.x - 1) *taken = 0;
    return ticket;
  }
};

}  // namespace accelbench::gpu
