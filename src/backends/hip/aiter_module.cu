// Attention through aiter's libmha_fwd.so and libmha_bwd.so. Their headers hold device code, so the
// HIP compiler builds this file. The arguments' fields have changed between releases, and the
// `requires` clauses follow them.

#include <mha_bwd.h>
#include <mha_fwd.h>
#include <unistd.h>

#include <cstdlib>

#include "backends/gpu/packet.cuh"
#include "backends/gpu/runtime/mask_bias.hpp"
#include "backends/gpu/runtime/modules.hpp"
#include "backends/gpu/runtime/portable_kernel.hpp"
#include "core/shared_library.hpp"

namespace accelbench::hip {
namespace {

using gpu::Bf16;
using gpu::GpuBuffer;
using Forward = ops::Attention;
using Backward = ops::AttentionBackward;
using Operands = std::vector<std::byte*>;

// aiter's numbers for its options.
constexpr int kCausalFromTheLastKey = 2;
constexpr int kBiasForEachScore = 1;
constexpr int kRoundToNearestEven = 0;
constexpr int kUnbounded = -1;

int narrow(int64_t value) { return static_cast<int>(value); }

void zero(const gpu::Queue& queue, void* memory, size_t bytes) {
  gpu::check(hipMemsetAsync(memory, 0, bytes, queue.stream), "filling memory");
}

/// The fields that both passes have.
template <typename Args>
Args arguments_for(const Forward& op, const Operands& at, const GpuBuffer* bias) {
  Args args{};
  args.use_asm_v3 = true;
  args.data_type = "bf16";
  args.q_ptr = at[Forward::kQ];
  args.k_ptr = at[Forward::kK];
  args.v_ptr = at[Forward::kV];
  args.o_ptr = at[Forward::kO];
  args.batch = narrow(op.batch);
  args.seqlen_q = args.max_seqlen_q = narrow(op.queries);
  args.seqlen_k = narrow(op.keys);
  args.nhead_q = narrow(op.heads);
  args.nhead_k = narrow(op.kv_heads);
  args.hdim_q = args.hdim_v = narrow(op.head_size);
  args.nhead_stride_q = args.nhead_stride_k = args.nhead_stride_v = args.nhead_stride_o =
      args.hdim_q;
  args.stride_q = args.stride_o = narrow(op.query_offset(0, 1, 0));
  args.stride_k = args.stride_v = narrow(op.key_offset(0, 1, 0));
  args.batch_stride_q = args.batch_stride_o = narrow(op.query_offset(1, 0, 0));
  args.batch_stride_k = args.batch_stride_v = narrow(op.key_offset(1, 0, 0));

  const bool causal = op.mask == ops::Mask::causal;
  args.mask_type = causal ? kCausalFromTheLastKey : 0;
  if constexpr (requires { args.ck_mask_type; }) args.ck_mask_type = args.mask_type;
  args.window_size_left = kUnbounded;
  args.window_size_right = causal ? 0 : kUnbounded;
  if (bias != nullptr) {
    args.bias_type = kBiasForEachScore;
    args.bias_ptr = bias->data();
    args.stride_bias = args.seqlen_k;
  }
  return args;
}

class AiterKernel : public Kernel {
 public:
  void launch(Stream& stream, const Arguments& arguments) final {
    if (!run(gpu::queue_of(stream), gpu::addresses_of(arguments)))
      throw DeviceError("aiter refused an attention that it had run before");
  }

  Fields implementation() const final {
    Fields chosen{{"kernel", "aiter"}};
    if (bias_) chosen.set("mask", "additive bias");
    return chosen;
  }

  /// Only a call says whether aiter has a kernel, and the first also loads it. This one is on
  /// zeros.
  void try_out(const ops::Operands& operands) {
    const gpu::Queue queue{.multiprocessors = card_.multiprocessors};
    std::vector<std::unique_ptr<GpuBuffer>> buffers;
    Operands at;
    for (const ops::Operand& operand : operands) {
      buffers.push_back(std::make_unique<GpuBuffer>(card_.index, operand.bytes()));
      at.push_back(buffers.back()->data());
      if (operand.bytes() > 0) zero(queue, at.back(), operand.bytes());
    }
    const bool ran = run(queue, at);
    gpu::check(hipStreamSynchronize(queue.stream), "trying aiter's kernel");
    if (!ran) throw Unsupported("aiter has no kernel for this attention");
  }

 protected:
  AiterKernel(const Forward& op, const gpu::Card& card) : op_(op), card_(card) {
    if (op.dtype != DType::bf16)
      throw Unsupported(fmt::format("aiter attention runs in bf16, not {}", name_of(op.dtype)));
    if (op.head_size % gpu::kPacketWidth<Bf16> != 0)
      throw Unsupported("aiter takes head sizes that are multiples of 8");
    // Its assembly kernels count a sample's fp32 bytes in 32 bits.
    const int64_t longest = std::max(op.queries, op.keys + op.spare_keys);
    if (longest * op.heads * op.head_size > INT32_MAX / size_of(DType::fp32))
      throw Unsupported("a sample is too large for aiter's strides");
    if (gpu::needs_bias(op)) bias_ = gpu::mask_as_bias(op, card.index);
  }

  /// False if aiter has no kernel.
  virtual bool run(const gpu::Queue& queue, const Operands& at) = 0;

  Forward op_;
  gpu::Card card_;
  std::unique_ptr<GpuBuffer> bias_;
};

class AiterForward final : public AiterKernel {
 public:
  AiterForward(const Forward& op, const gpu::Card& card) : AiterKernel(op, card) {}

 private:
  bool run(const gpu::Queue& queue, const Operands& at) override {
    auto args = arguments_for<aiter::mha_fwd_args>(op_, at, bias_.get());
    // Asked for assembly that it lacks, it prints a warning at each call.
    args.use_asm_v3 = op_.head_size == 128 && !bias_;
    args.how_v3_bf16_cvt = kRoundToNearestEven;
    args.scale_s = static_cast<float>(op_.score_scale());
    args.has_lse = op_.for_backward;
    args.lse_ptr = op_.for_backward ? at[Forward::kLogSum] : nullptr;
    args.nhead_stride_lse = narrow(op_.log_sum_offset(0, 0, 1));
    args.batch_stride_lse = narrow(op_.log_sum_offset(1, 0, 0));
    return aiter::mha_fwd(args, ck_tile::stream_config{queue.stream}) >= 0;
  }
};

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
        row_dots_(card.index, op.log_sum_offset(op.batch, 0, 0) * size_of(DType::fp32)),
        shares_(card.index, is_grouped() ? 2 * share_bytes() : 0) {}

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
    args.lse_ptr = at[Backward::kLogSum];
    args.d_ptr = row_dots_.data();
    args.nhead_stride_lsed = narrow(op_.log_sum_offset(0, 0, 1));
    args.batch_stride_lsed = narrow(op_.log_sum_offset(1, 0, 0));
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
      // The kernels that ask for this queue a host function that frees itself when it has run.
      args.pinned_host_alloc = [](size_t /*bytes*/) -> std::shared_ptr<void> {
        throw Unsupported("aiter's kernel for this backward pass cannot be replayed from a graph");
      };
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
};

class Aiter final : public gpu::AttentionModule {
 public:
  Aiter() {
    // It loads its assembly kernels from files, and ends the process if it cannot.
    if (access(ACCELBENCH_AITER_KERNELS, R_OK) == 0)
      setenv("AITER_ASM_DIR", ACCELBENCH_AITER_KERNELS, /*replace=*/0);
  }

  LibraryInfo library() const override {
    return {.name = "aiter",
            .version = ACCELBENCH_AITER_VERSION,
            .path = library_path_of(reinterpret_cast<void*>(&aiter::mha_bwd))};
  }

  std::unique_ptr<Kernel> plan(const Forward& op, const gpu::Card& card) override {
    auto kernel = std::make_unique<AiterForward>(op, card);
    kernel->try_out(op.operands());
    return kernel;
  }

  std::unique_ptr<Kernel> plan(const Backward& op, const gpu::Card& card) override {
    auto kernel = std::make_unique<AiterBackward>(op.forward, card);
    kernel->try_out(op.operands());
    return kernel;
  }
};

}  // namespace
}  // namespace accelbench::hip

accelbench::gpu::Module* accelbench_module() {
  static accelbench::hip::Aiter instance;
  return &instance;
}
