#include "models/pi0/observation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "core/synthetic.hpp"
#include "formats/safetensors.hpp"

namespace accelbench::pi0 {
namespace {

using models::Shape;
using models::StoredTensor;

/// In a wanted shape: any size.
constexpr int64_t kAny = -1;

template <typename Stored, typename Value>
std::vector<Value> values_as(const StoredTensor& tensor, Value (*convert)(Stored)) {
  std::vector<Value> values(models::elements_of(tensor.shape));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored{};
    std::memcpy(&stored, tensor.data.get() + i * sizeof stored, sizeof stored);
    values[i] = convert(stored);
  }
  return values;
}

class InputFile {
 public:
  explicit InputFile(const std::string& path)
      : path_(path), tensors_(models::read_safetensors(path)) {}

  const StoredTensor& tensor(const std::string& name, const Shape& wanted,
                             const char* described) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end())
      throw UsageError(fmt::format("{}: tensor '{}' is missing; it is {}", path_, name, described));
    const StoredTensor& stored = found->second;
    if (!std::ranges::equal(stored.shape, wanted, [](int64_t size, int64_t want) {
          return want == kAny || size == want;
        })) {
      stored.refuse(fmt::format("its shape is {}, and must be {}",
                                models::format_shape(stored.shape), described));
    }
    return stored;
  }

  static std::vector<float> floats(const StoredTensor& stored) {
    if (stored.type != "F32" && stored.type != "BF16")
      stored.refuse("its type is " + stored.type + ", and must be F32 or BF16");
    std::vector<float> values =
        stored.type == "BF16" ? values_as<uint16_t, float>(stored, from_bf16)
                              : values_as<float, float>(stored, [](float value) { return value; });
    const auto bad =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad != values.end())
      stored.refuse(fmt::format("element {} is {}", bad - values.begin(), *bad));
    return values;
  }

  static std::vector<int64_t> integers(const StoredTensor& stored) {
    if (stored.type == "I64")
      return values_as<int64_t, int64_t>(stored, [](int64_t value) { return value; });
    if (stored.type == "I32")
      return values_as<int32_t, int64_t>(stored, [](int32_t value) { return int64_t{value}; });
    if (stored.type != "BOOL" && stored.type != "U8")
      stored.refuse("its type is " + stored.type + ", and must be I64, I32, U8 or BOOL");
    return values_as<uint8_t, int64_t>(stored, [](uint8_t value) { return int64_t{value}; });
  }

  /// All valid if the file has no such mask.
  std::vector<bool> mask(const std::string& name, int64_t batch, int64_t length,
                         int64_t fewest_valid, const char* described) const {
    if (!tensors_.contains(name)) return std::vector<bool>(batch * length, true);
    const StoredTensor& stored = tensor(name, {batch, length}, described);
    const std::vector<int64_t> flags = integers(stored);
    std::vector<bool> valid(flags.begin(), flags.end());
    const auto valid_in = [&](int64_t sample) {
      return std::count(valid.begin() + sample * length, valid.begin() + (sample + 1) * length,
                        true);
    };
    for (int64_t sample = 0; sample < batch; ++sample) {
      if (valid_in(sample) != valid_in(0))
        stored.refuse("every sample must have the same number of valid entries");
    }
    if (valid_in(0) < fewest_valid) stored.refuse("at least one entry must be valid");
    return valid;
  }

 private:
  std::string path_;
  std::map<std::string, StoredTensor> tensors_;
};

std::vector<bool> first_valid(int64_t batch, int64_t length, int64_t invalid) {
  std::vector<bool> valid(batch * length);
  for (int64_t i = 0; i < batch * length; ++i) valid[i] = i % length < length - invalid;
  return valid;
}

}  // namespace

Observation Observation::blank(int64_t batch, int64_t cameras, int64_t prompt, int64_t horizon,
                               int64_t masked, int64_t padding, Variant variant) {
  return {.batch = batch,
          .cameras = cameras,
          .prompt = prompt,
          .horizon = horizon,
          .variant = variant,
          .camera_valid = first_valid(batch, cameras, masked),
          .token_valid = first_valid(batch, prompt, padding)};
}

Observation Observation::read(const std::string& path, int64_t vocabulary, Variant variant) {
  constexpr int64_t kSide = ops::CutPatches::kImageSide;
  const InputFile file(path);
  const StoredTensor& images =
      file.tensor("images", {kAny, kAny, 3, kSide, kSide}, "[batch, cameras, 3, 224, 224]");
  const int64_t batch = images.shape[0];
  const int64_t cameras = images.shape[1];
  if (batch == 0 || cameras == 0) images.refuse("it is empty");
  const StoredTensor& tokens = file.tensor("tokens", {batch, kAny}, "[batch, prompt]");
  const StoredTensor& noise =
      file.tensor("noise", {batch, kAny, kActionSize}, "[batch, horizon, 32]");
  if (noise.shape[1] == 0) noise.refuse("it is empty");

  Observation read{.batch = batch,
                   .cameras = cameras,
                   .prompt = tokens.shape[1],
                   .horizon = noise.shape[1],
                   .variant = variant,
                   .images = InputFile::floats(images)};
  const std::vector<int64_t> ids = InputFile::integers(tokens);
  read.camera_valid = file.mask("image_mask", batch, cameras, 1, "[batch, cameras]");
  read.token_valid = file.mask("token_mask", batch, read.prompt, 0, "[batch, prompt]");
  for (size_t i = 0; i < ids.size(); ++i) {
    if (read.token_valid[i] && (ids[i] < 0 || ids[i] >= vocabulary))
      tokens.refuse(
          fmt::format("element {} is {}, outside the vocabulary of {}", i, ids[i], vocabulary));
    read.tokens.push_back(static_cast<int32_t>(ids[i]));
  }
  if (variant == Variant::pi0)
    read.state = InputFile::floats(file.tensor("state", {batch, kActionSize}, "[batch, 32]"));
  read.noise = InputFile::floats(noise);
  return read;
}

Observation Observation::synthetic(int64_t set, int64_t seed, int64_t vocabulary) const {
  const auto named = [&](const char* name, float scale) {
    return Synthetic::named(fmt::format("{}.{}", name, set), seed, scale);
  };
  const auto values = [&](const char* name, int64_t count, float scale) {
    const Synthetic formula = named(name, scale);
    std::vector<float> made(count);
    for (int64_t i = 0; i < count; ++i) made[i] = from_bf16(to_bf16(formula.value(i)));
    return made;
  };
  Observation made = *this;
  made.images = values("images", batch * cameras * kImageValues, 1);
  if (variant == Variant::pi0) made.state = values("state", batch * kActionSize, 1);
  made.noise = values("noise", batch * horizon * kActionSize, 2);
  const Synthetic ids = named("tokens", 1);
  made.tokens.resize(batch * prompt);
  for (int64_t i = 0; i < batch * prompt; ++i)
    made.tokens[i] = static_cast<int32_t>(ids.bits(i) % vocabulary);
  return made;
}

CallShape Observation::call_shape(int64_t steps) const {
  const auto valid_in_each = [&](const std::vector<bool>& valid) {
    return std::count(valid.begin(), valid.end(), true) / batch;
  };
  return {batch, valid_in_each(camera_valid), valid_in_each(token_valid), horizon, steps, variant};
}

}  // namespace accelbench::pi0
