#include "benchmarks/soak/lane.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/op_check.hpp"
#include "harness/readback.hpp"

namespace accelbench::soak {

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
      tally_{.device = device.info().index},
      product_(device, {recipe.gemm}, 1) {
  Stream& stream = product_.stream();
  for (int64_t visit = 0; visit < blocks_; ++visit)
    stream.upload(block_of(visit), filling_of(visit), recipe_.block_bytes, CopyEngine::dma);
  product_.enqueue(1);
  stream.read(first_product_.data(), product_.steps().front().arguments.front()[ops::Gemm::kY],
              recipe_.product_bytes());
  if (const Check first = check_outputs(product_); !first.problem.empty()) {
    tally_.first_wrong_iteration = 0;
    tally_.check.fail(fmt::format("device {}, before the first iteration: {}", device.info().index,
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

void Lane::finish() {
  const int64_t visit = finished_++;
  const Landing& landing = landings_[visit % landings_.size()];
  const int64_t iteration = landing.iteration;
  landing.full->wait();

  const std::byte* found = landing.buffer.pages.data();
  if (!tally_.matches(found, filling_of(visit), recipe_.block_bytes, iteration,
                      "the memory under test",
                      (first_block_ + visit % blocks_) * recipe_.block_bytes))
    ++tally_.wrong_blocks;
  found += recipe_.block_bytes;
  for (int64_t i = 0; i < recipe_.products; ++i, found += recipe_.product_bytes()) {
    if (!tally_.matches(found, first_product_.data(), recipe_.product_bytes(), iteration,
                        "a matrix product"))
      ++tally_.wrong_products;
  }
}

}  // namespace accelbench::soak
