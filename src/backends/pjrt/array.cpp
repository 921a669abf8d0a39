#include "backends/pjrt/array.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/pjrt/program.hpp"
#include "core/units.hpp"

namespace accelbench::pjrt {
namespace {

// A driver may need a raw copy to be aligned, and PJRT does not say how, so pages are assumed.
constexpr int64_t kBlock = 4 * kKiB;
struct alignas(kBlock) Block {
  std::array<std::byte, kBlock> bytes;
};

PJRT_Client_BufferFromHostBuffer_Args send(const Target& target, const Shape& shape,
                                           const void* from, PJRT_HostBufferSemantics semantics) {
  constexpr std::array kTypes{
      PJRT_Buffer_Type_F32,      PJRT_Buffer_Type_F16,    PJRT_Buffer_Type_BF16,
      PJRT_Buffer_Type_F8E4M3FN, PJRT_Buffer_Type_F8E5M2, PJRT_Buffer_Type_U8,
      PJRT_Buffer_Type_U16,      PJRT_Buffer_Type_U32,    PJRT_Buffer_Type_S32,
      PJRT_Buffer_Type_S64,      PJRT_Buffer_Type_PRED};
  return ACCELBENCH_PJRT(target.api(), PJRT_Client_BufferFromHostBuffer,
                         .client = target.client->handle(), .data = from,
                         .type = kTypes.at(static_cast<size_t>(shape.element)),
                         .dims = shape.sizes.data(), .num_dims = shape.sizes.size(),
                         .host_buffer_semantics = semantics, .device = target.device);
}

constexpr const char* kUpload = "a copy to the device";
constexpr const char* kDownload = "a copy to the host";

}  // namespace

Array::~Array() { ACCELBENCH_PJRT_RELEASE(target_.api(), PJRT_Buffer_Destroy, .buffer = handle_); }

std::shared_ptr<Array> Array::upload(const Target& target, Shape shape, const void* from,
                                     Completions& started) {
  const auto made =
      send(target, shape, from, PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes);
  auto array = std::make_shared<Array>(target, std::move(shape), made.buffer);
  array->is_upload_ = true;
  started.push_back(
      std::make_shared<Completion>(target.api(), kUpload, made.done_with_host_buffer));
  // The host's memory may be free once it is staged, long before the bytes have arrived.
  started.push_back(array->readiness());
  return array;
}

std::shared_ptr<Array> Array::holding(const Target& target, Shape shape, const void* from) {
  const auto made = send(target, shape, from, PJRT_HostBufferSemantics_kImmutableOnlyDuringCall);
  ACCELBENCH_PJRT_RELEASE(target.api(), PJRT_Event_Destroy, .event = made.done_with_host_buffer);
  return std::make_shared<Array>(target, std::move(shape), made.buffer);
}

std::shared_ptr<Completion> Array::readiness() const {
  const Api& api = target_.api();
  return std::make_shared<Completion>(
      api, is_upload_ ? kUpload : "a program",
      ACCELBENCH_PJRT(api, PJRT_Buffer_ReadyEvent, .buffer = handle_).event);
}

std::shared_ptr<Array> Array::excerpt(int64_t first, int64_t count, Completions& started) {
  // The position is an argument, so that one program serves them all.
  const Shape position{shape_.count() > INT32_MAX ? Element::i64 : Element::i32};
  ModuleWriter hlo;
  const Tensor bits = flatten(bitcast(hlo.parameter(shape_), bits_of(shape_.element)));
  const Module module = hlo.finish("excerpt", {slice_from(bits, hlo.parameter(position), count)});
  return Programs::of(target_, module)
      .run(target_, {shared_from_this(), holding(target_, position, &first)}, started)
      .front();
}

void Array::download(std::byte* to, int64_t offset, int64_t bytes, Completions& started) {
  constexpr int64_t kMostKeptOnHost = 16 * kMiB;
  constexpr int64_t kShortestExcerpt = 1 << 16;
  if (shape_.is_linear()) return download_words(to, offset, bytes, started);
  if (bytes == shape_.bytes()) return started.push_back(copy_whole(to));

  // Lengths are powers of two, since each takes a program.
  const int64_t size = size_of(shape_.element);
  const auto count = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(
      std::max(ceil_div(offset + bytes, size) - offset / size, kShortestExcerpt))));
  if (shape_.bytes() > kMostKeptOnHost && count < shape_.count()) {
    const int64_t first = std::min(offset / size, shape_.count() - count);
    std::vector<std::byte> around(count * size);
    excerpt(first, count, started)->copy_whole(around.data())->wait();
    std::memcpy(to, &around[offset - first * size], static_cast<size_t>(bytes));
    return;
  }
  const std::lock_guard lock(fetching_);
  if (fetched_.empty()) {
    std::vector<std::byte> whole(shape_.bytes());
    copy_whole(whole.data())->wait();
    fetched_ = std::move(whole);
  }
  std::memcpy(to, &fetched_[offset], static_cast<size_t>(bytes));
}

void Array::download_words(std::byte* to, int64_t offset, int64_t bytes, Completions& started) {
  // XLA's CPU plug-in crashes on a raw copy of an array that is not ready yet.
  if (target_.client->platform() == "cpu") readiness()->wait();
  const bool aligned = offset % kBlock == 0 && reinterpret_cast<uintptr_t>(to) % kBlock == 0;
  const int64_t direct = aligned ? bytes / kBlock * kBlock : 0;
  if (direct > 0) started.push_back(copy_raw(to, offset, direct));
  if (direct == bytes) return;

  // The rest comes with the blocks around it.
  const int64_t first = (offset + direct) / kBlock * kBlock;
  const int64_t end = std::min(round_up(offset + bytes, kBlock), shape_.bytes());
  const std::shared_ptr<Block[]> blocks(new Block[ceil_div(end - first, kBlock)]);
  auto* around = reinterpret_cast<std::byte*>(blocks.get());
  started.push_back(copy_raw(around, first, end - first, [=, kept = blocks] {
    std::memcpy(to + direct, around + (offset + direct - first),
                static_cast<size_t>(bytes - direct));
  }));
}

std::shared_ptr<Completion> Array::copy_raw(std::byte* to, int64_t offset, int64_t bytes,
                                            std::function<void()> finish) {
  const auto copy = ACCELBENCH_PJRT(target_.api(), PJRT_Buffer_CopyRawToHost, .buffer = handle_,
                                    .dst = to, .offset = offset, .transfer_size = bytes);
  return std::make_shared<Completion>(target_.api(), kDownload, copy.event, std::move(finish));
}

std::shared_ptr<Completion> Array::copy_whole(std::byte* to) const {
  // Without a layout the bytes would come in the device's order.
  std::vector<int64_t> minor_to_major(shape_.sizes.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout row_major{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE};
  row_major.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  row_major.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                     .minor_to_major = minor_to_major.data(),
                     .minor_to_major_size = minor_to_major.size()};
  const auto copy = ACCELBENCH_PJRT(target_.api(), PJRT_Buffer_ToHostBuffer, .src = handle_,
                                    .host_layout = &row_major, .dst = to,
                                    .dst_size = static_cast<size_t>(shape_.bytes()));
  return std::make_shared<Completion>(target_.api(), kDownload, copy.event);
}

}  // namespace accelbench::pjrt
