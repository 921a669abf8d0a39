#include "backends/gpu/kernels.hpp"
#include "backends/gpu/packet.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kThreads = 256;

template <typename Op>
__global__ void compute_elements(Op op, ops::ElementAccess access) {
  follow_predecessor();
  if (const int64_t index = global_thread(); index < op.count()) op.compute(index, access);
}

}  // namespace

template <ops::ElementOp Op>
void enqueue(const Op& op, const Call& call) {
  launch(call.queue, compute_elements<Op>, ceil_div<int64_t>(op.count(), kThreads), kThreads, op,
         call.elements());
}

template void enqueue(const ops::Affine&, const Call&);
template void enqueue(const ops::Rotate&, const Call&);
template void enqueue(const ops::CopyRows&, const Call&);
template void enqueue(const ops::Embed&, const Call&);
template void enqueue(const ops::CutPatches&, const Call&);
template void enqueue(const ops::EulerStep&, const Call&);
template void enqueue(const ops::FoldGain&, const Call&);
template void enqueue(const ops::AnswerRows&, const Call&);
template void enqueue(const ops::SquaredError&, const Call&);
template void enqueue(const ops::DrawNormal&, const Call&);

}  // namespace accelbench::gpu
