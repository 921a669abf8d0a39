// The layout of any number of rows, with a block for each tile.

#include "backends/gpu/route_tile.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kRouteThreads = RouteTile::kMostThreads;

__global__ void __launch_bounds__(kRouteThreads)
    count_tiles(GRID_CONSTANT Routing p, int32_t* tile_counts) {
  const RouteTile tile(p, static_cast<int>(blockIdx.x));
  pdl_wait_and_trigger();
  tile.mark();
  for (int bin = static_cast<int>(threadIdx.x); bin < p.bins; bin += kRouteThreads)
    tile_counts[blockIdx.x * p.bins + bin] = tile.rows_in(bin);
}

__global__ void __launch_bounds__(kRouteThreads)
    place_rows(GRID_CONSTANT Routing p, const int32_t* tile_counts) {
  const RouteTile tile(p, static_cast<int>(blockIdx.x));
  pdl_wait_and_trigger();
  tile.mark();
  tile.find_starts(tile_counts, static_cast<int>(gridDim.x));
  const int first_row = static_cast<int>(blockIdx.x) * RouteTile::kRows;
  const int slots = min(p.rows() - first_row, RouteTile::kRows) * p.topk.value();
  for (int i = static_cast<int>(threadIdx.x); i < slots; i += kRouteThreads) {
    const int row = first_row + p.topk.quotient(i);
    const int slot = p.topk.remainder(i);
    const int bin = p.bin_of(p.route(row).expert(slot));
    bool is_new = true;
    // A route names no expert twice.
    for (int earlier = 0; !p.hop.format.by_expert && earlier < slot; ++earlier)
      is_new = is_new && p.bin_of(p.route(row).expert(earlier)) != bin;
    p.place(row, slot) = tile.place_of(is_new ? bin : -1, row);
  }
}

int tiles_of(const ops::RouteRows& op) {
  return std::max(ceil_div(op.hop.rows, RouteTile::kRows), 1);
}

}  // namespace

int64_t workspace_bytes(const ops::RouteRows& op, int /*multiprocessors*/) {
  return int64_t{tiles_of(op)} * op.hop.bins() * size_of(DType::int32);
}

void enqueue(const ops::RouteRows& op, const Call& call) {
  const auto run = [&](auto* kernel) {
    launch_with_shared(call.queue, kernel, tiles_of(op), kRouteThreads,
                       RouteTile::shared_bytes(op.hop), Routing(op.hop, call),
                       reinterpret_cast<int32_t*>(call.workspace));
  };
  if (tiles_of(op) > 1) run(count_tiles);
  run(place_rows);
}

}  // namespace accelbench::gpu
