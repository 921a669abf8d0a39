#include "benchmarks/pi0/model_choice.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "results/record.hpp"

namespace accelbench::pi0 {
namespace {

/// openpi's `max_token_len`. The state takes most of them.
constexpr int64_t kPi05Prompt = 200;

/// In words, so that the first that differs can be named.
std::vector<std::string> parts_of(const Sizes& sizes) {
  const auto tower = [](const char* name, const Tower& its) {
    return fmt::format("{} of {} layers, with width {}, MLP width {} and {} heads", name,
                       its.layers, its.hidden_size, its.intermediate_size, its.heads);
  };
  return {tower("a vision tower", sizes.vision), tower("a language model", sizes.prefix),
          tower("an action expert", sizes.expert),
          fmt::format("a vocabulary of {}", sizes.vocabulary)};
}

}  // namespace

Parameter variant_parameter() {
  return choice_parameter("variant", {"pi0", "pi05"}, "Pi0 or Pi0.5; with weights, theirs");
}

Parameter model_parameter() {
  return choice_parameter("model", {"full", "tiny", "checkpoint"},
                          "the whole model or a small one; with weights, theirs")
      .shown();
}

Parameter prompt_parameter() {
  return integer_parameter("prompt", "48", fmt::format("prompt tokens; {} for pi05", kPi05Prompt),
                           0, 4096)
      .shown();
}

Fields model_defaults(const Fields& params) {
  Fields defaults;
  Variant variant = variant_named(params.text("variant"));
  if (!params.is("weights", "synthetic")) {
    variant = variant_of(*open_checkpoint(params.text("weights")));
    defaults.merge({{"variant", variant_name(variant)}, {"model", "checkpoint"}});
  }
  if (variant == Variant::pi05) defaults.set("prompt", kPi05Prompt);
  return defaults;
}

ModelChoice ModelChoice::of(const Fields& params) {
  const Variant variant = variant_named(params.text("variant"));
  const Sizes named = params.is("model", "tiny") ? kTinySizes : kFullSizes;
  const bool any_size = params.is("model", "checkpoint");
  if (params.is("weights", "synthetic")) {
    if (any_size) throw UsageError("model=checkpoint needs weights=DIR");
    return {variant, named};
  }

  const auto checkpoint = open_checkpoint(params.text("weights"));
  require_planned_file(params, "weights", checkpoint->digest());
  if (const Variant found = variant_of(*checkpoint); found != variant) {
    throw UsageError(fmt::format("{} is a {} checkpoint, not one of variant={}; set variant={}",
                                 checkpoint->place(), found == Variant::pi05 ? "Pi0.5" : "Pi0",
                                 variant_name(variant), variant_name(found)));
  }
  const Sizes sizes = sizes_of(*checkpoint);
  const std::vector<std::string> has = parts_of(sizes);
  const std::vector<std::string> wanted = parts_of(named);
  if (const auto [own, other] = std::ranges::mismatch(has, wanted); !any_size && own != has.end()) {
    throw UsageError(fmt::format("{} has {}, but model={} has {}; set model=checkpoint",
                                 checkpoint->place(), *own, params.text("model"), *other));
  }
  return {variant, sizes, checkpoint};
}

}  // namespace accelbench::pi0
