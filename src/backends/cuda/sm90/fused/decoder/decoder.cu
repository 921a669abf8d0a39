// The persistent decoder: every layer of Pi0's expert in one launch. A layer is five stages that
// wait for each other, so its time is latency. One block stays on each of 128 multiprocessors, with
// its next weights already in shared memory.
//
// Warps:    a consumer warp group for each tile, which runs the stages of each layer; the producer;
//           and a warp that blanks the next layer's activations. A lone tile has a second warp
//           group as its helper, so that all of a GEMM's activations are in flight at once.
// Tiles:    up to 64 tokens on M, read from the workspace straight into registers. `Role` gives a
//           block's features, keys and share of K in each stage.
// Shared:   192 KiB, taken in turn by a layer's 22 pieces of weights and KV cache; then the
//           helper's results.
// Barriers: `loaded` for each piece, `done` for each stage, and `blanked`; a named barrier for each
//           warp group, and some between them. There is none between blocks: see workspace.cuh.

#include "backends/cuda/sm90/fused/decoder/attention.cuh"
#include "backends/cuda/sm90/fused/decoder/residual.cuh"
#include "backends/cuda/sm90/ptx/launch.cuh"

namespace accelbench::sm90::decoder {
namespace {

/// Layers are counted on from launch to launch, so that the workspace needs no clearing between.
__device__ int first_count(const Problem& p) {
  return static_cast<int>(uniform(load_word(&p.workspace->last_layer[Role::block()]) + 1));
}

/// Of every tile.
__device__ Activations* activations_of(const Problem& p, int count) {
  return p.workspace->activations[static_cast<unsigned>(count) % Workspace::kTurns];
}

/// Once a block is through `gate_up`, all have read the activations of the layer before. And nobody
/// looks at the next layer's until every block's `out`, which waits for this, has come.
template <int kTiles>
__device__ void blank_activations(const Problem& p, Barriers& barriers) {
  constexpr int kSlices = sizeof(Activations) / sizeof(Slice);
  pdl_wait();
  const int first = first_count(p);
  for (int layer = 0; layer < p.layer_count; ++layer) {
    if (layer > 0) barriers.done[kGateUp].wait((layer - 1) % 2);
    auto* slices = reinterpret_cast<Slice*>(activations_of(p, first + layer + 1));
    for (int slice = Role::block(); slice < kTiles * kSlices; slice += kBlocks) {
      const int last_used = p.tiles[slice / kSlices].last_slot;
#pragma unroll
      for (int i = 0; i < kSlots; i += kWarpSize) {
        const int slot = i + lane();
        publish_if(slot <= last_used, slices[slice][slot], {kBlank, kBlank, kBlank, kBlank});
      }
    }
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    barriers.blanked.arrive_as_warp();
  }
}

/// It follows the matrices in shared memory.
__device__ HalfResult& half_result() {
  return *shared_pointer<HalfResult>(kFirstPlace + kMatrixBytes);
}

/// A warp group's share of a GEMM, once the weights have come.
template <Design kDesign, Matrix kMatrix, KRange kRange, typename... Input>
__device__ auto share_of_gemm(Barriers& barriers, int layer, const Input&... input) {
  Gemm<kDesign, kMatrix, kRange> gemm;
  if constexpr (kRange == KRange::first_half) Group::announce(Group::kStageBegun);
  if constexpr (kRange == KRange::second_half) Group::await(Group::kStageBegun);
  barriers.wait_for_loaded<kMatrix>(layer);
  gemm.compute(input...);
  if constexpr (kRange == KRange::first_half) gemm.add_received(half_result());
  if constexpr (kRange == KRange::second_half) gemm.send(half_result());
  return gemm;
}

/// The second half of K in the three long GEMMs, and the new keys. It starts each when told to,
/// since polling any sooner would only get in the way.
template <Design kDesign>
class Helper {
 public:
  __device__ Helper(const Problem& p, Barriers& barriers)
      : p_(p), barriers_(barriers), slot_(Group::thread(), p.tiles[0]), attention_(p, group_, 0) {}

  __device__ void run() const {
    pdl_wait();
    const int first = first_count(p_);
#pragma unroll 1
    for (int layer = 0; layer < p_.layer_count; ++layer) {
      const Activations* activations = activations_of(p_, first + layer);
      if (Role::projects()) multiply<kQkvWeights>(layer, activations->x, slot_, group_, p_.epsilon);
      if (Role::attends(p_) && attention_.has_new_keys()) {
        Group::await(Group::kStageBegun);
        attention_.load_new_keys(activations);
      }
      multiply<kGateUpWeights>(layer, activations->mlp_input, slot_, group_, p_.epsilon);
      multiply<kDownWeights>(layer, Role::split_of(activations->intermediate), slot_);
    }
  }

 private:
  template <Matrix kMatrix, typename... Input>
  __device__ void multiply(int layer, const Input&... input) const {
    share_of_gemm<kDesign, kMatrix, KRange::second_half>(barriers_, layer, input...);
  }

  const Problem& p_;
  Barriers& barriers_;
  Group group_{1};
  ThreadSlot slot_;
  AttentionPart<kDesign> attention_;
};

template <Design kDesign>
class Stages {
  static constexpr bool kAdaptive = kDesign.adaptive;
  static constexpr bool kHasHelper = kDesign.tiles == 1;

 public:
  __device__ Stages(const Problem& p, Barriers& barriers)
      : p_(p),
        barriers_(barriers),
        own_(kHasHelper ? 0 : warp_index() / kWarpsPerGroup & 1),
        group_(own_),
        slot_(Group::thread(), tile()),
        attention_(p, group_, own_),
        residual_(p, tile(), slot_) {}

  __device__ void run() {
    VectorSlot scale = own_columns(adaptation<kQkv>(0).scale);
    pdl_wait();
    pdl_trigger();
    const int first = first_count(p_);
    residual_.load();
#pragma unroll 1
    for (layer_ = 0; layer_ < p_.layer_count; ++layer_) {
      Activations* of_tiles = activations_of(p_, first + layer_);
      Activations& activations = of_tiles[own_];
      const Tag tag(first + layer_);
      residual_.publish<kAdaptive>(activations.x, scale);
      if (Role::projects()) project(activations);
      barriers_.done[kQkv].arrive_as_warp();
      if (Role::attends(p_)) attend(of_tiles, tag);
      barriers_.done[kAttention].arrive_as_warp();
      scale = own_columns(adaptation<kGateUp>(layer_).scale);
      merge_parts(p_, slot_, parts(), activations, tag);
      __syncwarp();
      barriers_.blanked.wait(layer_ % 2);
      add_gemm<kOutWeights, kOut>(activations.attention_output);
      residual_.publish<kAdaptive>(activations.mlp_input, scale);
      gate_up(activations);
      scale = own_columns(adaptation<kQkv>(min(layer_ + 1, p_.layer_count - 1)).scale);
      add_gemm<kDownWeights, kDown>(activations.intermediate);
    }
    residual_.store();
    // Every warp has long since read the count, or this one could not have ended.
    if (threadIdx.x == 0)
      p_.workspace->last_layer[Role::block()] =
          (first + p_.layer_count - 1) % (2 * Workspace::kTurns);
  }

 private:
  __device__ const Tile& tile() const { return p_.tiles[own_]; }
  __device__ Parts& parts() const { return p_.parts_of_tiles[own_]; }
  template <Stage kStage>
  __device__ const Adaptation& adaptation(int layer) const {
    return kStage < kGateUp ? p_.layers[layer].attention : p_.layers[layer].mlp;
  }

  /// The residual's sixteen columns of an adaptive layer's vector.
  __device__ static VectorSlot own_columns(const std::byte* const& vector) {
    return kAdaptive ? VectorSlot(vector, Residual::slice() * kSliceColumns) : VectorSlot();
  }

  template <Matrix kMatrix, typename... Input>
  __device__ auto multiply(const Input&... input) const {
    constexpr KRange kRange =
        kHasHelper && kMatrix != kOutWeights ? KRange::first_half : KRange::all;
    return share_of_gemm<kDesign, kMatrix, kRange>(barriers_, layer_, input...);
  }

  /// The norm, the GEMM and any bias. The block has two runs of features, `distance` apart.
  template <Matrix kMatrix, Stage kStage>
  __device__ auto normed_gemm(const NormInput& x, int first_feature, int distance) const {
    constexpr int kEach = Place<kDesign.part_keys, kMatrix>::kShare.rows / 2 / kSliceColumns;
    VectorSlot biases[2 * kEach];
    if constexpr (kAdaptive) {
#pragma unroll
      for (int i = 0; i < 2 * kEach; ++i)
        biases[i] = {adaptation<kStage>(layer_).bias,
                     first_feature + i / kEach * distance + i % kEach * kSliceColumns};
    }
    auto gemm = multiply<kMatrix>(x, slot_, group_, p_.epsilon);
    gemm.normalise();
    if constexpr (kAdaptive) {
#pragma unroll
      for (int i = 0; i < gemm.result.kSize; ++i) gemm.result[i] += biases[i / 8][i % 8];
    }
    return gemm.result;
  }

  __device__ void project(Activations& activations) const {
    const int head = Role::projected_head();
    const int first_column = Role::projected_slice() * kSliceColumns;
    const int column = first_column + slot_.own % 4 * 2;
    // The cosine and sine of two columns, for each pair of the accumulator.
    float4 angles[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = tile().query + min(upper_row_of(slot_.own) + i % 2 * 8, tile().tokens - 1);
      const float2* angle = p_.rope_table + query * (kHeadSize / 2) + column + i / 2 * 8;
      angles[i] =
          head <= kHeads ? __ldg(reinterpret_cast<const float4*>(angle)) : float4{1, 0, 1, 0};
    }
    const Layer& layer = p_.layers[layer_];
    auto* cache = reinterpret_cast<Bf16*>(head == kHeads ? layer.keys : layer.values);

    auto result = normed_gemm<kQkvWeights, kQkv>(activations.x, head * kHeadSize + first_column,
                                                 kHeadSize / 2);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float4 angle = angles[i / 2];
      rope(result[i], result[i + 8], i % 2 == 0 ? angle.x : angle.z,
           i % 2 == 0 ? angle.y : angle.w);
    }
    const uint4 slots[2] = {result.fragment(0), result.fragment(1)};
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      Slice& slice = activations.heads[head][Role::projected_slice() + run * Role::kSlicePairs];
      publish_if(slot_.has_token(), slice[slot_.own], slots[run]);
    }
    if (head < kHeads) return;
    store_in_cache(cache + column, slots[0]);
    store_in_cache(cache + column + kHeadSize / 2, slots[1]);
  }

  __device__ void store_in_cache(Bf16* column, uint4 slot) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = upper_row_of(slot_.own) + i % 2 * 8;
      store_if(token < tile().tokens, column + (tile().cache_row + token) * kHeadSize + i / 2 * 8,
               {word_of(slot, i)});
    }
  }

  __device__ void attend(const Activations* of_tiles, Tag tag) {
    barriers_.wait_for_loaded<kValues>(layer_);
    if (kHasHelper && attention_.has_new_keys()) Group::announce(Group::kStageBegun);
    attention_.run(of_tiles, tag);
  }

  __device__ void gate_up(Activations& activations) const {
    auto result = normed_gemm<kGateUpWeights, kGateUp>(
        activations.mlp_input, Role::block() * Role::kHiddenFeatures, kIntermediateSize);
    constexpr int kEach = Role::kHiddenFeatures / 2;
#pragma unroll
    for (int i = 0; i < kEach; ++i) result[i] = gate(p_.activation, result[i], result[kEach + i]);
#pragma unroll
    for (int i = 0; i < kEach / 8; ++i) {
      publish_if(slot_.has_token(),
                 activations.intermediate[Role::block() * (kEach / 8) + i][slot_.own],
                 result.fragment(i));
    }
    barriers_.done[kGateUp].arrive_as_warp();
  }

  /// Multiplies one split of K, and adds every split of its own columns to the residual.
  template <Matrix kMatrix, Stage kStage, int kAllSlices>
  __device__ void add_gemm(const Slice (&x)[kAllSlices]) {
    auto& sums = parts().sums;
    const Tag tag(kStage == kOut ? 0 : 1);
    const VectorSlot gate = own_columns(adaptation<kStage>(layer_).gate);
    const auto gemm = multiply<kMatrix>(Role::split_of(x), slot_);
#pragma unroll
    for (int i = 0; i < Role::kSplitFeatures / 8; ++i) {
      publish_if(slot_.has_token(),
                 sums[Role::first_split_feature() / 8 + i][Role::split()][slot_.own],
                 tag.on(gemm.result.bits_of(i)));
    }
    barriers_.done[kStage].arrive_as_warp();
    residual_.add<kAdaptive>(sums, tag, gate);
    __syncwarp();
  }

  const Problem& p_;
  Barriers& barriers_;
  int own_;
  Group group_;
  ThreadSlot slot_;
  AttentionPart<kDesign> attention_;
  Residual residual_;
  int layer_ = 0;
};

// clang-format off
constexpr Design kDesigns[] = {
    {1, kNarrowPartKeys, false}, {1, kWidePartKeys, false},
    {2, kNarrowPartKeys, false}, {2, kWidePartKeys, false},
    {1, kWidePartKeys, true}, {2, kWidePartKeys, true}};
// clang-format on

template <size_t kIndex>
struct Compiled {
  static constexpr Design kDesign = kDesigns[kIndex];
  static constexpr int kTiles = kDesign.tiles;
  static constexpr int kProducerWarp = 2 * kWarpsPerGroup;
  using Registers = RegisterTransfer<232>;
  static constexpr int kThreads = 3 * kWarpGroupSize;
  static constexpr int kSharedBytes =
      kMatrixBytes + (kTiles == 1 ? sizeof(HalfResult) : 0) + kTileAlignment;
  static_assert(kSharedBytes <= kMostSharedBytes);

  __device__ static void run(const Problem& p, Barriers& barriers) {
    const int warp = warp_index();
    if (warp < kProducerWarp) {
      Registers::take();
      if constexpr (kTiles == 1) {
        if (warp >= kWarpsPerGroup) return Helper<kDesign>(p, barriers).run();
      }
      Stages<kDesign>(p, barriers).run();
    } else {
      Registers::give();
      if (warp == kProducerWarp + 1) blank_activations<kTiles>(p, barriers);
      if (is_elected_in(kProducerWarp)) Producer<kDesign>(p, barriers).run();
    }
  }
};

template <typename C>
__global__ void __launch_bounds__(C::kThreads, 1) decoder_layers(GRID_CONSTANT Problem p) {
  __shared__ Barriers shared;
  Barriers& barriers = uniform_reference(shared);
  if (tile_memory() != kFirstPlace) __trap();
  if (threadIdx.x == 0) {
    barriers.init(C::kTiles);
    Barrier::fence_init();
  }
  __syncthreads();
  C::run(p, barriers);
}

}  // namespace

/// Blocks wait for each other, so all must run at once: the fusion asks for enough multiprocessors.
void enqueue(const Problem& problem, const gpu::Queue& queue) {
  const Design design{problem.tile_count, problem.part_keys, problem.adaptive};
  with_index_of(design, kDesigns, [&]<size_t kIndex>() {
    using C = Compiled<kIndex>;
    launch(queue.stream, decoder_layers<C>, dim3(1, kBlocks), C::kThreads, C::kSharedBytes,
           problem);
  });
}

}  // namespace accelbench::sm90::decoder
