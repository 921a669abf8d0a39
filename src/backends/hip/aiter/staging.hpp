#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "backends/gpu/runtime/api.hpp"

namespace accelbench::hip::aiter_attention {

/// Pinned memory for the table that CK's backward pass uploads in each call. CK queues one host
/// function that writes the table and one that lets go of the memory. Each frees itself when it has
/// run, so a graph that held them could be replayed only once.
class Staging {
 public:
  /// It allocates only the first time: every call asks for the same. The result does not own the
  /// memory, because it ends in a host function, where HIP may not be called.
  std::shared_ptr<void> lend(size_t bytes) {
    if (!memory_) {
      void* memory = nullptr;
      gpu::check(gpu::allocate_mapped(&memory, bytes), "pinning memory for aiter");
      memory_ = {memory, [](void* own) { gpu::ignore(gpu::free_mapped(own)); }};
      bytes_ = bytes;
    }
    if (bytes != bytes_) throw Unsupported("this aiter asks for more than one pinned buffer");
    is_lent_ = true;
    return {memory_.get(), [](void* /*kept*/) {}};
  }

  /// Follows each call. If that was captured, its host functions run now, and never again: the
  /// table depends only on the shapes. Nothing else that we capture has a host function.
  void make_replayable(hipStream_t stream) {
    if (!std::exchange(is_lent_, false)) return;
    for (hipGraphNode_t node : captured_by(stream)) {
      hipGraphNodeType type{};
      gpu::check(hipGraphNodeGetType(node, &type), kReading);
      if (type != hipGraphNodeTypeHost) continue;
      hipHostNodeParams call{};
      gpu::check(hipGraphHostNodeGetParams(node, &call), kReading);
      const hipHostNodeParams idle{[](void* /*unused*/) {}, nullptr};
      gpu::check(hipGraphHostNodeSetParams(node, &idle), "changing aiter's graph");
      call.fn(call.userData);
    }
  }

 private:
  static constexpr const char* kReading = "reading aiter's graph";

  static std::vector<hipGraphNode_t> captured_by(hipStream_t stream) {
    hipStreamCaptureStatus status{};
    hipGraph_t graph = nullptr;
    gpu::check(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph), kReading);
    if (status != hipStreamCaptureStatusActive) return {};
    size_t count = 0;
    gpu::check(hipGraphGetNodes(graph, nullptr, &count), kReading);
    std::vector<hipGraphNode_t> nodes(count);
    gpu::check(hipGraphGetNodes(graph, nodes.data(), &count), kReading);
    return nodes;
  }

  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
  bool is_lent_ = false;
};

}  // namespace accelbench::hip::aiter_attention
