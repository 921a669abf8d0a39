#pragma once

#include "models/pi0/model.hpp"

namespace accelbench::pi0 {

/// An expert layer needs only that layer's keys and values from the prefix. So the first step can
/// follow the prefix layer by layer, on the cores that the prefix leaves idle.
class HeadStart {
 public:
  /// `kernels` are the whole device's. Throws Unsupported if a part cannot run its share.
  HeadStart(const Model& model, models::KernelSet& kernels, DeviceParts parts);

  /// Tunes the parts' kernels, which overwrites their outputs. Returns how many of the expert's
  /// layers fit beside the prefix.
  size_t tune(Stream& stream);
  void set_layers(size_t count);

  /// The prefix, with the first step's first layers beside it.
  void enqueue_prefix(Stream& stream) const;
  void enqueue_rest_of_step(Stream& stream) const { rest_of_step_->enqueue(stream); }

  Fields implementation() const;

 private:
  struct Part {
    explicit Part(std::unique_ptr<Device> given);

    std::unique_ptr<Device> device;
    models::KernelSet kernels;
    /// One for each layer.
    std::vector<models::OpList> pieces;
    std::unique_ptr<Event> finished;
    std::unique_ptr<Stream> stream;  // last, so that its work ends before the kernels go
  };

  /// How many of the expert's layers end before the prefix does, in one trial.
  size_t layers_in_time(Stream& stream) const;
  void enqueue_both(Stream& stream, size_t layers,
                    const std::function<void(size_t)>& after_layer) const;

  const Model& model_;
  models::KernelSet& whole_;
  std::unique_ptr<Event> begun_;
  std::vector<std::unique_ptr<Event>> keys_written_;
  Part prefix_;
  Part expert_;
  size_t layers_ = 0;
  std::optional<models::OpList> rest_of_step_;
};

}  // namespace accelbench::pi0
