#include "backends/pjrt/array.hpp"

#include <array>
#include <cstring>
#include <numeric>

#include "core/units.hpp"

namespace accelbench::pjrt {
namespace {

// A driver may need a raw copy to be aligned, and PJRT does not say how, so pages are assumed.
constexpr int64_t kBlock = 4 * kKiB;
struct alignas(kBlock) Block {
  std::array<std::byte, kBlock> bytes;
};

PJRT_Buffer_Type type_of(Element element) {
  constexpr std::array kTypes{
      PJRT_Buffer_Type_F32, PJRT_Buffer_Type_F16, PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F8E4M3FN,
      PJRT_Buffer_Type_U8,  PJRT_Buffer_Type_U16, PJRT_Buffer_Type_U32,  PJRT_Buffer_Type_S32,
      PJRT_Buffer_Type_S64, PJRT_Buffer_Type_PRED};
  return kTypes.at(static_cast<size_t>(element));
}

}  // namespace

Array::~Array() { ACCELBENCH_PJRT_RELEASE(target_.api(), PJRT_Buffer_Destroy, .buffer = handle_); }

std::shared_ptr<Array> Array::upload(const Target& target, Shape shape, const void* from,
                                     Completions& started) {
  constexpr const char* kWhat = "a copy to the device";
  const Api& api = target.api();
  const auto made = ACCELBENCH_PJRT(
      api, PJRT_Client_BufferFromHostBuffer, .client = target.client->handle(), .data = from,
      .type = type_of(shape.element), .dims = shape.sizes.data(), .num_dims = shape.sizes.size(),
      .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
      .device = target.device);
  auto array = std::make_shared<Array>(target, std::move(shape), made.buffer);
  started.push_back(std::make_shared<Completion>(api, kWhat, made.done_with_host_buffer));
  // The host's memory may be free once it is staged, long before the bytes have arrived.
  started.push_back(std::make_shared<Completion>(
      api, kWhat, ACCELBENCH_PJRT(api, PJRT_Buffer_ReadyEvent, .buffer = made.buffer).event));
  return array;
}

std::shared_ptr<Array> Array::holding(const Target& target, Shape shape, const void* from) {
  Completions started;
  auto array = upload(target, std::move(shape), from, started);
  wait_for(started);
  return array;
}

void Array::download(std::byte* to, int64_t offset, int64_t bytes, Completions& started) {
  if (!shape_.is_linear()) {
    const std::lock_guard lock(fetching_);
    if (fetched_.empty()) fetch_whole();
    std::memcpy(to, &fetched_[offset], static_cast<size_t>(bytes));
    return;
  }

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
  return std::make_shared<Completion>(target_.api(), "a copy to the host", copy.event,
                                      std::move(finish));
}

void Array::fetch_whole() {
  // Without a layout the bytes would come in the device's order.
  std::vector<int64_t> minor_to_major(shape_.sizes.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout row_major{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE};
  row_major.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  row_major.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                     .minor_to_major = minor_to_major.data(),
                     .minor_to_major_size = minor_to_major.size()};

  std::vector<std::byte> whole(shape_.bytes());
  const auto copy =
      ACCELBENCH_PJRT(target_.api(), PJRT_Buffer_ToHostBuffer, .src = handle_,
                      .host_layout = &row_major, .dst = whole.data(), .dst_size = whole.size());
  Completion(target_.api(), "a copy to the host", copy.event).wait();
  fetched_ = std::move(whole);
}

}  // namespace accelbench::pjrt
