#pragma once

#include <functional>
#include <vector>

#include "device/device.hpp"
#include "experts/plan.hpp"

namespace accelbench {
class Exchange;
}

namespace accelbench::experts {

/// What a rank can reach.
struct Links {
  /// By rank; empty where it is out of reach.
  std::vector<View> arenas;
  // Null unless a hop sends messages.
  Exchange* hosts = nullptr;
  Communicator* communicator = nullptr;
  /// Whether other ranks queue their work on this device from this process.
  bool shares_queues = false;
};

/// The rows that one hop starts from, and where the sums of their expert outputs go.
struct HopRows {
  View rows;
  View routes;
  /// Empty unless they were forwarded.
  View count;
  View sums;
};

/// A step that waits only for earlier steps, of any rank.
using Phase = std::function<void(const HopRows&)>;

/// One rank's side of a hop. A new transport is a new subclass.
class Hop : public Handle {
 public:
  /// Of the kind that the plan is for.
  static std::unique_ptr<Hop> make(Device& device, Stream& stream, const HopPlan& plan,
                                   const Links& links, double deadline);

  /// Afterwards the inbox and the signal buffer hold what the members sent.
  virtual std::vector<Phase> dispatch() = 0;
  /// Needs an expert output for each row of the inbox.
  virtual std::vector<Phase> combine() = 0;

 protected:
  Hop(Device& device, Stream& stream, const HopPlan& plan, const Links& links);

  View own(Region region) const { return arena_.at(region.offset); }
  void route(const HopRows& rows) const;
  void scatter(const HopRows& rows, const std::vector<View>& targets) const {
    move(*scatter_, rows, rows.rows, targets);
  }
  void gather(const HopRows& rows, const std::vector<View>& targets) const {
    move(*gather_, rows, rows.sums, targets);
  }

  Stream& stream() const { return stream_; }
  const HopPlan& plan() const { return plan_; }

 private:
  void move(Kernel& kernel, const HopRows& rows, View moved,
            const std::vector<View>& targets) const;

  Stream& stream_;
  const HopPlan& plan_;
  View arena_;
  std::unique_ptr<Kernel> route_;
  std::unique_ptr<Kernel> scatter_;
  std::unique_ptr<Kernel> gather_;
};

}  // namespace accelbench::experts
