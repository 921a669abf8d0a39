#include "benchmarks/soak/lane.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/units.hpp"
#include "harness/op_check.hpp"
#include "harness/pattern.hpp"
#include "harness/readback.hpp"

namespace accelbench::soak {
namespace {

/// A prime, so that a block's fillings differ however many blocks there are.
constexpr int64_t kStarts = 16381;
constexpr int64_t kBytesBetweenStarts = 256;

Synthetic pattern() { return Synthetic::named("soak"); }

}  // namespace

Recipe Recipe::for_device(const DeviceInfo& device) {
  if (device.is_host) {
    return {.gemm = {.dtype = DType::bf16, .m = 256, .n = 256, .k = 1024},
            .products = 2,
            .block_bytes = 4 * kMiB,
            .round_trips = 2,
            .lanes = 1};
  }
  // Long sums give much arithmetic for each byte that has to be compared.
  return {.gemm = {.dtype = DType::bf16, .m = 4096, .n = 4096, .k = 65536},
          .products = 6,
          .block_bytes = std::max(256 * kMiB, round_up(2 * device.cache_bytes, kMiB)),
          .round_trips = 32,
          .lanes = 4};
}

double Recipe::device_bytes() const {
  return OpSequence::bytes_for({gemm}, 1) + static_cast<double>(block_bytes);
}

double Recipe::host_bytes() const {
  return static_cast<double>(2 * downloaded_bytes() + product_bytes() + block_bytes);
}

Source::Source(Device& device, int64_t block_bytes)
    : buffer_(device, block_bytes + kStarts * kBytesBetweenStarts) {
  for_stretches(buffer_.pages.bytes(), [this](int64_t first, int64_t count) {
    pattern().write_bytes(first, buffer_.pages.data() + first, count);
  });
}

const std::byte* Source::for_filling(int64_t number) const {
  return buffer_.pages.data() + number % kStarts * kBytesBetweenStarts;
}

void Source::verify(Check& check) const {
  compare_with_pattern(pattern(), 0, buffer_.pages.data(), buffer_.pages.bytes(), 0,
                       "the host's copy of the pattern", check);
}

Lane::Lane(Device& device, const Recipe& recipe, const Source& source, int64_t first_block,
           int64_t blocks, int64_t all_blocks)
    : recipe_(recipe),
      source_(source),
      first_block_(first_block),
      blocks_(blocks),
      all_blocks_(all_blocks),
      memory_(device.allocate(blocks * recipe.block_bytes)),
      spare_(device.allocate(recipe.block_bytes)),
      copy_(device.prepare(ops::Copy{recipe.block_bytes})),
      landings_{{{device, recipe.downloaded_bytes()}, {device, recipe.downloaded_bytes()}}},
      first_product_(recipe.product_bytes()),
      product_(device, {recipe.gemm}, 1) {
  Stream& stream = product_.stream();
  for (int64_t visit = 0; visit < blocks_; ++visit)
    stream.upload(block_of(visit), filling_of(visit), recipe_.block_bytes, CopyEngine::dma);
  product_.enqueue(1);
  stream.read(first_product_.data(), product_.steps().front().arguments.front()[ops::Gemm::kY],
              recipe_.product_bytes());
  if (const Check first = check_outputs(product_); !first.problem.empty()) {
    first_wrong_iteration_ = 0;
    check_.fail(fmt::format("device {}, before the first iteration: {}", device.info().index,
                            first.problem));
  }
}

Lane::~Lane() = default;

const std::byte* Lane::filling_of(int64_t visit) const {
  return source_.for_filling(visit / blocks_ * all_blocks_ + first_block_ + visit % blocks_);
}

View Lane::block_of(int64_t visit) const {
  return {memory_.get(), visit % blocks_ * recipe_.block_bytes};
}

int64_t Lane::covered_bytes() const { return std::min(finished_, blocks_) * recipe_.block_bytes; }

void Lane::start(int64_t iteration, bool corrupt) {
  const int64_t visit = started_++;
  Landing& landing = landings_[visit % landings_.size()];
  landing.iteration = iteration;
  std::byte* arrivals = landing.buffer.pages.data();
  Stream& stream = product_.stream();
  const int64_t bytes = recipe_.block_bytes;
  const View block = block_of(visit);
  const View spare{spare_.get()};
  if (corrupt) flip_bit(stream, block.at(bytes / 3), 0);
  stream.fill(spare, kPoisonByte, bytes);
  for (int64_t trip = 0; trip < recipe_.round_trips; ++trip) {
    copy_->launch(stream, {block, spare});
    copy_->launch(stream, {spare, block});
  }
  stream.download(arrivals, block, bytes, CopyEngine::dma);
  stream.upload(block, filling_of(visit + blocks_), bytes, CopyEngine::dma);

  const View product = product_.steps().front().arguments.front()[ops::Gemm::kY];
  for (int64_t i = 0; i < recipe_.products; ++i) {
    stream.fill(product, kPoisonByte, recipe_.product_bytes());
    product_.enqueue(1);
    if (corrupt && i == 0) flip_bit(stream, product, 0);
    stream.download(arrivals + bytes + i * recipe_.product_bytes(), product,
                    recipe_.product_bytes(), CopyEngine::dma);
  }
  stream.record(*landing.full);
}

bool Lane::matches(const std::byte* found, const std::byte* expected, int64_t bytes,
                   int64_t iteration, const char* what, int64_t origin) {
  const int64_t wrong =
      first_difference(found, bytes, [&](int64_t first, std::byte* to, int64_t count) {
        std::memcpy(to, expected + first, static_cast<size_t>(count));
      });
  check_.compared += bytes;
  if (wrong == bytes) return true;
  first_wrong_iteration_ = std::min(first_wrong_iteration_, iteration);
  check_.fail(
      fmt::format("silent corruption on device {} in iteration {}: offset {} of {} is {:#04x}, "
                  "expected {:#04x}",
                  product_.device().info().index, iteration, origin + wrong, what,
                  static_cast<int>(found[wrong]), static_cast<int>(expected[wrong])));
  return false;
}

void Lane::finish() {
  const int64_t visit = finished_++;
  const Landing& landing = landings_[visit % landings_.size()];
  const int64_t iteration = landing.iteration;
  landing.full->wait();

  const std::byte* found = landing.buffer.pages.data();
  if (!matches(found, filling_of(visit), recipe_.block_bytes, iteration, "the memory under test",
               (first_block_ + visit % blocks_) * recipe_.block_bytes))
    ++wrong_blocks_;
  found += recipe_.block_bytes;
  for (int64_t i = 0; i < recipe_.products; ++i, found += recipe_.product_bytes()) {
    if (!matches(found, first_product_.data(), recipe_.product_bytes(), iteration,
                 "a matrix product", 0))
      ++wrong_products_;
  }
}

}  // namespace accelbench::soak
