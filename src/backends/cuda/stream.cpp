#include "backends/cuda/stream.hpp"

#include "backends/cuda/memory.hpp"
#include "backends/cuda/waits.hpp"
#include "backends/gpu/kernels.hpp"

namespace accelbench::cuda {
namespace {

constexpr double kHoldDeadlineSeconds = 0.5;

struct CudaEvent final : Event {
  explicit CudaEvent(int device) {
    select(device);
    check(cudaEventCreate(&handle), "creating an event");
  }
  ~CudaEvent() override { cudaEventDestroy(handle); }

  void wait() override { check(cudaEventSynchronize(handle), "waiting for the device"); }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(
        cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).handle, handle),
        "reading a timer");
    return milliseconds * 1e-3;
  }

  cudaEvent_t handle = nullptr;
};

struct CudaProgram final : Program {
  ~CudaProgram() override {
    if (executable != nullptr) cudaGraphExecDestroy(executable);
    if (graph != nullptr) cudaGraphDestroy(graph);
  }

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
};

/// Where a kernel finds pinned host memory.
std::byte* mapped(const std::byte* host) {
  void* on_device = nullptr;
  if (cudaHostGetDevicePointer(&on_device, const_cast<std::byte*>(host), 0) != cudaSuccess) {
    cudaGetLastError();
    throw Unsupported("a kernel cannot reach pageable memory; use memory=pinned or mode=chunked");
  }
  return static_cast<std::byte*>(on_device);
}

}  // namespace

std::unique_ptr<Event> make_event(int device) { return std::make_unique<CudaEvent>(device); }

CudaStream::CudaStream(const Card& card)
    : device_(card.index),
      queue_{.multiprocessors = card.multiprocessors, .overlaps_launches = card.capability >= 90} {
  select(device_);
  check(cudaStreamCreateWithFlags(&queue_.stream, cudaStreamNonBlocking), "creating a stream");
  void* gate = nullptr;
  check(cudaHostAlloc(&gate, sizeof(Gate), cudaHostAllocMapped), "allocating a stream's gate");
  gate_ = new (gate) Gate{};
}

CudaStream::~CudaStream() {
  cudaSetDevice(device_);
  cudaStreamSynchronize(queue_.stream);
  cudaStreamDestroy(queue_.stream);
  cudaFreeHost(gate_);
}

void CudaStream::enqueue_copy(std::byte* to, const std::byte* from, int64_t bytes,
                              CopyEngine engine, cudaMemcpyKind kind) {
  select(device_);
  if (engine == CopyEngine::dma) {
    return check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), kind, queue_.stream),
                 "starting a copy");
  }
  gpu::Queue ordinary = queue_;
  ordinary.overlaps_launches = false;
  gpu::enqueue_copy(ordinary, kind == cudaMemcpyDeviceToHost ? mapped(to) : to,
                    kind == cudaMemcpyHostToDevice ? mapped(from) : from, bytes);
}

void CudaStream::upload(View to, const std::byte* from, int64_t bytes, CopyEngine engine) {
  enqueue_copy(address(to), from, bytes, engine, cudaMemcpyHostToDevice);
}

void CudaStream::download(std::byte* to, View from, int64_t bytes, CopyEngine engine) {
  enqueue_copy(to, address(from), bytes, engine, cudaMemcpyDeviceToHost);
}

void CudaStream::copy(View to, View from, int64_t bytes, CopyEngine engine) {
  enqueue_copy(address(to), address(from), bytes, engine, cudaMemcpyDefault);
}

void CudaStream::fill(View to, uint8_t value, int64_t bytes) {
  check(cudaMemsetAsync(address(to), value, static_cast<size_t>(bytes), select_queue().stream),
        "filling memory");
}

void CudaStream::pause(double seconds) { enqueue_pause(select_queue().stream, seconds); }

void CudaStream::record(Event& event) {
  check(cudaEventRecord(static_cast<CudaEvent&>(event).handle, select_queue().stream),
        "recording an event");
}

void CudaStream::follow(Event& event) {
  check(cudaStreamWaitEvent(select_queue().stream, static_cast<CudaEvent&>(event).handle),
        "following an event");
}

void CudaStream::synchronize() {
  check(cudaStreamSynchronize(select_queue().stream), "waiting for the device");
}

void CudaStream::hold() {
  // Where launches block, every hold would run to its deadline.
  if (!hold_expired()) enqueue_gate(select_queue().stream, gate_, ++tickets_, kHoldDeadlineSeconds);
}

void CudaStream::release() { gate_->opened_for = tickets_; }

bool CudaStream::hold_expired() const { return gate_->expired != 0; }

std::unique_ptr<Program> CudaStream::capture(const std::function<void()>& enqueue) {
  auto program = std::make_unique<CudaProgram>();
  check(cudaStreamBeginCapture(select_queue().stream, cudaStreamCaptureModeThreadLocal),
        "starting a graph");
  try {
    enqueue();
  } catch (...) {
    cudaStreamEndCapture(queue_.stream, &program->graph);
    throw;
  }
  check(cudaStreamEndCapture(queue_.stream, &program->graph), "capturing a graph");
  check(cudaGraphInstantiateWithFlags(&program->executable, program->graph, 0),
        "instantiating a graph");
  check(cudaGraphUpload(program->executable, queue_.stream), "uploading a graph");
  return program;
}

void CudaStream::replay(Program& program) {
  check(cudaGraphLaunch(static_cast<CudaProgram&>(program).executable, select_queue().stream),
        "launching a graph");
}

}  // namespace accelbench::cuda
