#include "backends/gpu/kernels.hpp"
#include "backends/gpu/packet.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kElementThreads = 256;

template <typename Op>
__global__ void compute_elements(Op op, ops::ElementAccess access) {
  pdl_wait_and_trigger();
  if (const int64_t index = global_thread(); index < op.count()) op.compute(index, access);
}

/// `Affine::compute`, a packet at a time.
template <typename P>
__global__ void affine_packets(ops::Affine op, ops::ElementAccess at) {
  pdl_wait_and_trigger();
  const int64_t packets = op.cols / P::kSize;
  const int64_t index = global_thread();
  const int64_t row = index / packets;
  const int64_t column = index % packets;
  if (row >= op.rows) return;
  const P x = at.as<P>(op.kX)[index];
  P bias{};
  P residual{};
  if (op.bias) bias = at.as<P>(op.kBias)[column];
  if (op.residual_rows > 0)
    residual = at.as<P>(op.kResidual)[row % op.residual_rows * packets + column];
  at.as<P>(op.kY)[index] = P::of([&](int i) { return x[i] + bias[i] + residual[i]; });
}

/// `CopyRows::compute` without a conversion, for an op whose sizes count packets.
__global__ void copy_packets(ops::CopyRows op, const uint4* from, uint4* to) {
  pdl_wait_and_trigger();
  const int64_t row = global_thread() / op.cols;
  const int64_t column = global_thread() - row * op.cols;
  if (row < op.rows) to[op.to.offset(row) + column] = from[op.from.offset(row) + column];
}

}  // namespace

void enqueue(const ops::CopyRows& op, const Call& call) {
  const int64_t width = int64_t{sizeof(uint4)} / size_of(op.from_dtype);
  ops::CopyRows packed = op;
  bool is_whole = op.from_dtype == op.to_dtype;
  for (int64_t* size : {&packed.cols, &packed.from.stride, &packed.from.group_stride,
                        &packed.to.stride, &packed.to.group_stride}) {
    is_whole = is_whole && *size % width == 0;
    *size /= width;
  }
  for (const int slot : {ops::CopyRows::kFrom, ops::CopyRows::kTo})
    is_whole = is_whole && reinterpret_cast<uintptr_t>(call.operands[slot]) % sizeof(uint4) == 0;
  if (!is_whole) return enqueue_elements(op, call);
  launch(call.queue, copy_packets, ceil_div<int64_t>(packed.count(), kElementThreads),
         kElementThreads, packed, call.operand<uint4>(ops::CopyRows::kFrom),
         call.operand<uint4>(ops::CopyRows::kTo));
}

// Tensor parallelism adds each residual with it, after the all-reduce.
void enqueue(const ops::Affine& op, const Call& call) {
  using P = Packet<Bf16>;
  if (op.dtype != DType::bf16 || op.scaled || op.cols % P::kSize != 0)
    return enqueue_elements(op, call);
  launch(call.queue, affine_packets<P>, ceil_div<int64_t>(op.count() / P::kSize, kElementThreads),
         kElementThreads, op, call.elements());
}

template <typename Op>
void enqueue_elements(const Op& op, const Call& call) {
  launch(call.queue, compute_elements<Op>, ceil_div<int64_t>(op.count(), kElementThreads),
         kElementThreads, op, call.elements());
}

template void enqueue_elements(const ops::Embed&, const Call&);
template void enqueue_elements(const ops::CutPatches&, const Call&);
template void enqueue_elements(const ops::EulerStep&, const Call&);
template void enqueue_elements(const ops::FoldGain&, const Call&);
template void enqueue_elements(const ops::DequantiseRows&, const Call&);
template void enqueue_elements(const ops::StoreKv&, const Call&);
template void enqueue_elements(const ops::Modulate&, const Call&);
template void enqueue_elements(const ops::ModulateBackward&, const Call&);
template void enqueue_elements(const ops::ExpertOutputs&, const Call&);
template void enqueue_elements(const ops::SquaredError&, const Call&);
template void enqueue_elements(const ops::UpdateAmaxes&, const Call&);
template void enqueue_elements(const ops::DrawNormal&, const Call&);
template void enqueue_elements(const ops::FindDeviation&, const Call&);

}  // namespace accelbench::gpu
