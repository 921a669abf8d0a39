#include "harness/outcome.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "core/statistics.hpp"

namespace accelbench {

double Timing::median() const { return accelbench::median(samples); }

const Timing::Part& Timing::part(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Part::name);
  if (found == parts.end()) throw std::logic_error("no part was timed as " + std::string(name));
  return *found;
}

void Timing::add_in_series(const Timing& round) {
  if (samples.empty()) {
    *this = round;
    own_samples.clear();
    parts.clear();
    return;
  }
  samples.resize(std::min(samples.size(), round.samples.size()));
  std::ranges::transform(samples, round.samples, samples.begin(), std::plus{});
  cold_start += round.cold_start;
  warm_up_samples += round.warm_up_samples;
  warm_up_seconds += round.warm_up_seconds;
}

void Check::fail(std::string what) {
  if (problem.empty()) problem = std::move(what);
}

void Check::note_error(double found, double allowed) {
  if (std::isnan(found)) found = std::numeric_limits<double>::infinity();
  if (found * limit >= error * allowed) {
    error = found;
    limit = allowed;
  }
}

void Check::add(const Check& other) {
  if (method.empty()) method = other.method;
  compared += other.compared;
  written += other.written;
  note_error(other.error, other.limit);
  fail(other.problem);
}

}  // namespace accelbench
