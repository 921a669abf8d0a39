#pragma once

#include <deque>

#include "device/chain.hpp"

namespace accelbench::models {

/// `plain` runs every fused op as its definition, and attention in its simplest form.
enum class Path { fast, plain };

/// The median of a few replays of what `enqueue` queues.
double replay_seconds(Device& device, Stream& stream, const std::function<void()>& enqueue);

/// A model's kernels. Equal ops share one, so each is planned and tuned once.
class KernelSet {
 public:
  KernelSet(Device& device, Path path) : device_(device), path_(path) {}

  Path path() const { return path_; }
  /// Notes the arguments, for tuning.
  Kernel& kernel_for(ops::Op op, const Arguments& arguments);
  /// One kernel for all the calls, or null.
  Kernel* chain_for(const std::vector<OpCall>& calls);
  /// Tunes each kernel over all the calls that use it, which overwrites their outputs.
  void tune(Stream& stream);
  /// The kernel of each distinct matrix product and attention.
  Fields implementation() const;

 private:
  struct Entry {
    ops::Op op;
    std::unique_ptr<Kernel> kernel;
    std::vector<Arguments> calls;
  };
  struct Chain {
    std::vector<OpCall> calls;
    std::unique_ptr<Kernel> kernel;
  };

  Device& device_;
  Path path_;
  std::deque<Entry> entries_;
  std::vector<Chain> chains_;
};

/// Ops with their operands, in order: one stage of a model.
class OpList {
 public:
  explicit OpList(KernelSet& kernels) : kernels_(kernels) {}

  Path path() const { return kernels_.path(); }
  /// Only the share `filled` of its work counts; the rest is padding.
  void add(const ops::Op& op, Arguments arguments, double filled = 1);
  /// What `add_ops` adds may run as one kernel, which leaves only what `Device::prepare_chain`
  /// promises. Their weights must be loaded by now, and never change.
  void add_chain(const std::function<void()>& add_ops);
  void enqueue(Stream& stream) const;

  /// Picks each kernel's variant by the time of the whole list. Short kernels overlap with their
  /// neighbours, so the one that is fastest alone is often not.
  void tune_together(Device& device, Stream& stream) const;

  /// The FLOPs of its products in fp8, and of the others.
  double fp8_flops() const { return fp8_flops_; }
  double other_flops() const { return other_flops_; }
  /// The matrices' bytes, counted at each use.
  double weight_bytes() const { return weight_bytes_; }

 private:
  void add_alone(const ops::Op& op, Arguments arguments);

  KernelSet& kernels_;
  std::optional<std::vector<OpCall>> open_chain_;
  std::vector<std::pair<Kernel*, Arguments>> calls_;
  double fp8_flops_ = 0;
  double other_flops_ = 0;
  double weight_bytes_ = 0;
};

}  // namespace accelbench::models
