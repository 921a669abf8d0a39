#pragma once

#include "models/pi0/config.hpp"
#include "models/weight_loader.hpp"

namespace accelbench::pi0 {

/// A Pi0 checkpoint in openpi's, LeRobot's or transformers' naming. Its methods throw UsageError.
class Checkpoint {
 public:
  /// `path` is a safetensors file, or a folder of them.
  explicit Checkpoint(const std::string& path);

  /// Taken from the tensors' shapes.
  Sizes sizes() const;
  /// It refers to this checkpoint.
  models::WeightSource source() const;
  const models::StoredTensor& find(const std::string& name) const;
  std::string digest() const;

 private:
  int64_t dimension(const std::string& name, size_t index, int64_t multiple_of = 1) const;
  int64_t count_layers(const std::string& stack) const;

  std::string place_;
  /// By openpi's names.
  std::map<std::string, models::StoredTensor> tensors_;
};

}  // namespace accelbench::pi0
