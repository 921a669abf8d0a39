#include "experts/hop.hpp"

namespace accelbench::experts {

Hop::Hop(Device& device, Stream& stream, const HopPlan& plan, View arena)
    : stream_(stream),
      plan_(plan),
      arena_(arena),
      route_(device.prepare(ops::RouteRows{plan.hop})),
      scatter_(device.prepare(ops::ScatterRows{plan.hop})),
      gather_(device.prepare(ops::GatherRows{plan.hop})) {}

void Hop::route(const HopRows& rows) const {
  route_->launch(stream_, {rows.routes, rows.count, own(plan_.places), own(plan_.counts)});
}

void Hop::move(Kernel& kernel, const HopRows& rows, View moved,
               const std::vector<View>& targets) const {
  Arguments arguments{rows.routes, rows.count, own(plan_.places),
                      own(plan_.board_memory).at(plan_.board.first_rows()), moved};
  arguments.insert(arguments.end(), targets.begin(), targets.end());
  kernel.launch(stream_, arguments);
}

}  // namespace accelbench::experts
