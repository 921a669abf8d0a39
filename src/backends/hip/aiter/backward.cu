#include <mha_bwd.h>

#include "backends/hip/aiter/kernel.cuh"
#include "backends/hip/aiter/staging.hpp"

namespace accelbench::hip::aiter_attention {
namespace {

/// aiter gives `d_k` and `d_v` for each query head. This adds up each group's.
__global__ void sum_groups(Forward op, const gpu::Packet<Bf16>* shares, Bf16* sums) {
  using Packet = gpu::Packet<Bf16>;
  const int64_t packets = op.head_size / Packet::kSize;
  const int64_t row = gpu::global_thread() / packets;
  const int64_t packet = gpu::global_thread() % packets;
  if (row >= op.batch * op.keys * op.kv_heads) return;
  float sum[Packet::kSize] = {};
  for (int64_t head = 0; head < op.heads_per_group(); ++head) {
    const Packet share = shares[(row * op.heads_per_group() + head) * packets + packet];
    for (int i = 0; i < Packet::kSize; ++i) sum[i] += share[i];
  }
  const int64_t key = row / op.kv_heads;
  Bf16* to = sums + op.key_offset(key / op.keys, key % op.keys, row % op.kv_heads);
  reinterpret_cast<Packet*>(to)[packet] = Packet::of([&](int i) { return sum[i]; });
}

class AiterBackward final : public AiterKernel {
 public:
  AiterBackward(const Forward& op, const gpu::Card& card)
      : AiterKernel(op, card),
        row_dots_(card.index, op.lse_offset(op.batch, 0, 0) * size_of(DType::fp32)),
        shares_(card.index, is_grouped() ? 2 * share_bytes() : 0) {}

  /// It adds up the queries' gradient with atomics.
  bool is_reproducible() const override { return false; }

 private:
  bool is_grouped() const { return op_.heads != op_.kv_heads; }
  int64_t share_bytes() const {
    return op_.batch * op_.keys * op_.heads * op_.head_size * size_of(DType::bf16);
  }

  bool run(const gpu::Queue& queue, const Operands& at) override {
    auto args = arguments_for<aiter::mha_bwd_args>(op_, at, bias_.get());
    // Summing `d_q` in bf16 is faster, and would not pass the check.
    args.v3_atomic_fp32 = true;
    args.v3_bf16_cvt = kRoundToNearestEven;
    args.scale = static_cast<float>(op_.score_scale());
    args.p_undrop = 1;
    args.max_seqlen_k = args.seqlen_k;
    args.lse_ptr = at[Backward::kLse];
    args.d_ptr = row_dots_.data();
    args.nhead_stride_lsed = narrow(op_.lse_offset(0, 0, 1));
    args.batch_stride_lsed = narrow(op_.lse_offset(1, 0, 0));
    args.do_ptr = at[Backward::kDO];
    args.dq_ptr = at[Backward::kDQ];
    args.dk_ptr = is_grouped() ? shares_.data() : at[Backward::kDK];
    args.dv_ptr = is_grouped() ? shares_.data() + share_bytes() : at[Backward::kDV];
    args.nhead_stride_do = args.nhead_stride_dq = args.nhead_stride_dk = args.nhead_stride_dv =
        args.hdim_q;
    args.stride_do = args.stride_dq = args.stride_dk = args.stride_dv = args.stride_q;
    args.batch_stride_do = args.batch_stride_dq = args.batch_stride_q;
    args.batch_stride_dk = args.batch_stride_dv =
        is_grouped() ? args.seqlen_k * args.stride_q : args.batch_stride_k;
    lend_sums(args, queue);
    if (aiter::mha_bwd(args, ck_tile::stream_config{queue.stream}) < 0) return false;
    staging_.make_replayable(queue.stream);
    if (!is_grouped()) return true;
    add_groups(queue, args.dk_ptr, at[Backward::kDK]);
    add_groups(queue, args.dv_ptr, at[Backward::kDV]);
    return true;
  }

  /// Memory for `d_q` in fp32.
  template <typename Args>
  void lend_sums(Args& args, const gpu::Queue& queue) {
    if constexpr (requires { args.workspace_alloc; }) {
      args.workspace_alloc = [this, queue](size_t bytes, bool zeroed) {
        return sums(queue, bytes, zeroed);
      };
      args.pinned_host_alloc = [this](size_t bytes) { return staging_.lend(bytes); };
    } else {
      args.stride_dq_acc = args.hdim_q;
      args.nhead_stride_dq_acc = args.seqlen_q * args.hdim_q;
      args.batch_stride_dq_acc = args.batch_stride_q;
      args.dq_acc_ptr = sums(queue, op_.query_offset(op_.batch, 0, 0) * sizeof(float), true);
    }
  }

  /// It allocates only in `try_out`: every call asks for the same.
  void* sums(const gpu::Queue& queue, size_t bytes, bool zeroed) {
    if (bytes == 0) return nullptr;
    if (!sums_) {
      sums_ = std::make_unique<GpuBuffer>(card_.index, static_cast<int64_t>(bytes));
      sum_bytes_ = bytes;
    }
    if (bytes != sum_bytes_) throw Unsupported("this aiter asks for more than one workspace");
    if (zeroed) zero(queue, sums_->data(), bytes);
    return sums_->data();
  }

  void add_groups(const gpu::Queue& queue, const void* shares, std::byte* to) const {
    constexpr int kThreads = 256;
    const int64_t packets =
        op_.batch * op_.keys * op_.key_offset(0, 1, 0) / gpu::kPacketWidth<Bf16>;
    gpu::launch(queue, sum_groups, ceil_div<int64_t>(packets, kThreads), kThreads, op_,
                static_cast<const gpu::Packet<Bf16>*>(shares), reinterpret_cast<Bf16*>(to));
  }

  GpuBuffer row_dots_;
  GpuBuffer shares_;
  std::unique_ptr<GpuBuffer> sums_;
  size_t sum_bytes_ = 0;
  Staging staging_;
};

}  // namespace

std::unique_ptr<Kernel> plan(const Backward& op, const gpu::Card& card) {
  auto kernel = std::make_unique<AiterBackward>(op.forward, card);
  kernel->try_out(op.operands());
  return kernel;
}

}  // namespace accelbench::hip::aiter_attention
