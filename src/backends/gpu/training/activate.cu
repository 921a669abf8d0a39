#include <numeric>

#include "backends/gpu/training/activate.cuh"
#include "backends/gpu/training/partials.cuh"

// A thread loads for a few packets of the result at once. Dense operands count as one long row.
namespace accelbench::gpu {
namespace {

using Forward = ops::Activate;
using Backward = ops::ActivateBackward;

constexpr int kActivateThreads = 128;
constexpr int kActivateTurns = 2;
constexpr int kActivatePackets = kActivateThreads * kActivateTurns;

/// In packets.
struct Geometry {
  int64_t cols;
  int64_t stride;
  unsigned blocks_per_row;
};

/// A thread's packets.
class Stretch {
 public:
  __device__ explicit Stretch(const Geometry& at) {
    const unsigned row = blockIdx.x / at.blocks_per_row;
    const int64_t first = int64_t{blockIdx.x - row * at.blocks_per_row} * kActivatePackets;
    in_x_ = row * at.stride + first + threadIdx.x;
    in_y_ = row * at.cols + first + threadIdx.x;
    const int64_t left = at.cols - first;
    left_ = static_cast<int>((left < kActivatePackets ? left : kActivatePackets) - threadIdx.x);
  }

  /// Calls `use(turn, in_x, in_y)` for each.
  template <typename Use>
  __device__ void for_each(Use use) const {
#pragma unroll
    for (int turn = 0; turn < kActivateTurns; ++turn) {
      const int ahead = turn * kActivateThreads;
      if (ahead < left_) use(turn, in_x_ + ahead, in_y_ + ahead);
    }
  }

 private:
  int64_t in_x_;
  int64_t in_y_;
  int left_;
};

/// `partials` is null unless it finds the amax.
template <typename P, ops::Activation kActivation, bool kGated>
__global__ void activate(const P* xs, const P* ups, P* ys, Geometry at, float* partials) {
  const Stretch own(at);
  pdl_wait_and_trigger();
  P x[kActivateTurns] = {};
  P up[kActivateTurns] = {};
  own.for_each([&](int turn, int64_t in_x, int64_t /*in_y*/) {
    x[turn] = xs[in_x];
    if constexpr (kGated) up[turn] = ups[in_x];
  });
  float amax = 0;
  own.for_each([&](int turn, int64_t /*in_x*/, int64_t in_y) {
    const P y = activated<kActivation>(x[turn], kGated ? up[turn] : ones<P>());
    ys[in_y] = y;
    if (partials != nullptr) amax = fmaxf(amax, amax_of(y));
  });
  store_partial<Max>(amax, partials);
}

template <typename P, ops::Activation kActivation, bool kGated>
__global__ void activate_backward(const P* xs, const P* ups, const P* d_ys, P* d_xs, P* d_ups,
                                  Geometry at, float* partials) {
  const Stretch own(at);
  pdl_wait_and_trigger();
  P x[kActivateTurns] = {};
  P up[kActivateTurns] = {};
  P d_y[kActivateTurns] = {};
  own.for_each([&](int turn, int64_t in_x, int64_t in_y) {
    x[turn] = xs[in_x];
    if constexpr (kGated) up[turn] = ups[in_x];
    d_y[turn] = d_ys[in_y];
  });
  float amax = 0;
  own.for_each([&](int turn, int64_t in_x, int64_t /*in_y*/) {
    const ActivationGradients<kActivation, P> gradients(x[turn], d_y[turn]);
    const P d_x = gradients.of_x(kGated ? up[turn] : ones<P>());
    const P d_up = kGated ? gradients.of_up() : P{};
    d_xs[in_x] = d_x;
    if constexpr (kGated) d_ups[in_x] = d_up;
    if (partials != nullptr) amax = fmaxf(amax, fmaxf(amax_of(d_x), amax_of(d_up)));
  });
  store_partial<Max>(amax, partials);
}

/// Calls `use(packet, geometry, blocks)`.
template <typename Use>
void with_geometry(const Forward& given, Use use) {
  const Forward op = given.flattened();
  with_packet(Forward::kName, op.dtype, std::gcd(op.cols, op.stride), [&]<typename P>(P packet) {
    const int64_t blocks_per_row = ceil_div<int64_t>(op.cols / P::kSize, kActivatePackets);
    const Geometry geometry{op.cols / P::kSize, op.stride / P::kSize,
                            static_cast<unsigned>(blocks_per_row)};
    use(packet, geometry, op.rows * blocks_per_row);
  });
}

}  // namespace

int64_t workspace_bytes(const Forward& op, int /*multiprocessors*/) {
  int64_t partials = 0;
  with_geometry(op, [&](auto /*packet*/, Geometry /*at*/, int64_t blocks) { partials = blocks; });
  return op.finds_amax ? partials * size_of(DType::fp32) : 0;
}

int64_t workspace_bytes(const Backward& op, int multiprocessors) {
  return workspace_bytes(op.forward, multiprocessors);
}

void enqueue(const Forward& op, const Call& call) {
  float* partials = partials_of(call, op.finds_amax);
  with_geometry(op, [&]<typename P>(P /*packet*/, Geometry at, int64_t blocks) {
    with_activation(op.activation, op.gated, [&]<ops::Activation kActivation, bool kGated>() {
      launch(call.queue, activate<P, kActivation, kGated>, blocks, kActivateThreads,
             call.operand<P>(Forward::kX), call.operand<P>(Forward::kUp),
             call.operand<P>(Forward::kY), at, partials);
    });
    combine_partials<Max>(call, partials, blocks, Forward::kAmax);
  });
}

void enqueue(const Backward& op, const Call& call) {
  const Forward& of = op.forward;
  float* partials = partials_of(call, of.finds_amax);
  with_geometry(of, [&]<typename P>(P /*packet*/, Geometry at, int64_t blocks) {
    with_activation(of.activation, of.gated, [&]<ops::Activation kActivation, bool kGated>() {
      launch(call.queue, activate_backward<P, kActivation, kGated>, blocks, kActivateThreads,
             call.operand<P>(Backward::kX), call.operand<P>(Backward::kUp),
             call.operand<P>(Backward::kDY), call.operand<P>(Backward::kDX),
             call.operand<P>(Backward::kDUp), at, partials);
    });
    combine_partials<Max>(call, partials, blocks, Backward::kAmax);
  });
}

}  // namespace accelbench::gpu
