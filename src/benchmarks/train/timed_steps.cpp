#include "benchmarks/train/timed_steps.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

namespace accelbench::train {

using training::State;

TimedSteps::TimedSteps(const Session& session, OpAudit& audit, AuditOrder& order,
                       bool is_recipe_known, int64_t seed, Findings& findings)
    : session_(session),
      audit_(audit),
      order_(order),
      is_recipe_known_(is_recipe_known),
      seed_(seed),
      findings_(findings),
      gauge_(session.device(), session.trainer().stream()) {
  for (const training::Stage& pass : session.trainer().plan().passes) {
    for (const models::Schedule::Step& step : pass.schedule.steps()) {
      const auto* op = std::get_if<ops::Op>(&step.work);
      if (op != nullptr && std::holds_alternative<ops::Gemm>(*op)) products_ += pass.repeats;
    }
  }
}

int64_t TimedSteps::stride_for(int64_t steps, double step_seconds) {
  constexpr double kSecondsForRepeats = 20;
  constexpr int64_t kLongestStride = 10;
  const double wanted = std::ceil(static_cast<double>(steps) * step_seconds / kSecondsForRepeats);
  return std::clamp<int64_t>(std::llround(wanted), 1, std::min(steps, kLongestStride));
}

std::string TimedSteps::when() const { return fmt::format("at step {}", step_); }

void TimedSteps::begin_sample() {
  if (stride_ == 0) return;
  step_ = session_.answer().losses.size() + 1;
  const Synthetic draws = Synthetic::named(fmt::format("step.{}", step_), seed_);
  update_.emplace(session_.trainer(), gauge_, draws);
  // A seeded one of each stride, so that no fault can keep in step with the gaps.
  const int64_t chosen = Synthetic::named("repeated", seed_).bits(timed_ / stride_) % stride_;
  if (timed_++ % stride_ == chosen) run_beforehand(draws);
}

void TimedSteps::run_beforehand(const Synthetic& draws) {
  // A fault that lasts spoils both runs alike, so a few products and collectives are also audited.
  constexpr int64_t kProducts = 4;
  constexpr int64_t kBudget = 1 << 18;
  constexpr int64_t kOneCollectiveIn = 16;
  int64_t drawn = 0;
  order_ = {.is_due = [&] { return draws.bits(drawn++) % kOneCollectiveIn == 0; }, .when = when()};
  const int64_t gap = ceil_div(products_, kProducts);
  int64_t product = draws.bits(-1);
  const training::StepResult result = session_.trainer().run_passes(
      [&](const ops::Op& op, const Arguments& places, const std::function<void()>& launch) {
        if (!std::holds_alternative<ops::Gemm>(op) || product++ % gap != 0) return launch();
        audit_.check(op, places, launch, kBudget, when());
      });
  order_ = {};
  beforehand_.emplace(session_, result, gauge_);
  session_.trainer().poison();
}

void TimedSteps::corrupt(int64_t /*call*/, uint64_t draw) {
  const models::Tensor& gradients = session_.trainer().state().gradients;
  const auto element = static_cast<int64_t>(draw % static_cast<uint64_t>(gradients.elements()));
  // The last byte holds the sign and most of the exponent: this makes about 1e10.
  constexpr uint8_t kHighByte = 0x50;
  session_.trainer().stream().write(gradients.part(element + 1, 1, 1).place.at(-1), &kHighByte, 1);
}

/// The norm that the step reported, and clipped by, must be that of the gradient that it left.
void TimedSteps::check_norm() {
  const training::Mesh& mesh = session_.task().settings.mesh;
  const std::vector<double> squares =
      session_.group().values_of_all(gauge_.squares(session_.trainer().state().gradients));
  const auto shards = squares.begin() + (mesh.rank - mesh.shard());
  const double found = std::sqrt(std::accumulate(shards, shards + mesh.shards, 0.0));
  const double reported = session_.latest().gradient_norm;
  if (!(found < kHuge) && !(reported < kHuge)) return;
  const double error = found == reported ? 0 : std::abs(found / reported - 1);
  if (!findings_.is_within("reported_norm", error, norm_limit()))
    findings_.fail(mesh.shards == 1 ? Suspect::this_rank : Suspect::group,
                   fmt::format("{}: the step reported a gradient norm of {:.6g}, and left a "
                               "gradient whose norm is {:.6g}",
                               when(), reported, found));
}

int64_t TimedSteps::verify(Check& check) {
  if (!update_) return 0;
  const bool is_repeated = beforehand_.has_value();
  if (is_repeated) {
    Footprint(session_, session_.latest(), gauge_)
        .check_against(*beforehand_, session_.reproducible(), is_recipe_known_, when(), findings_);
  }
  check_norm();
  update_->check(when(), findings_);
  update_.reset();
  beforehand_.reset();

  check.output_share = UpdateCheck::share_of(session_.trainer().state());
  if (findings_.has_failed()) check.fail(findings_.settled().problem);
  return is_repeated ? 1 : 0;
}

}  // namespace accelbench::train
