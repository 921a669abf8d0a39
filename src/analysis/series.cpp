#include "analysis/series.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "core/statistics.hpp"

namespace accelbench::analysis {
namespace {

using results::find_figure;
using Subject = Shortfall::Subject;

/// Some metrics describe a run without saying how healthy its device is.
bool is_speed(const Figure& figure) {
  for (const char* word : {"cold_start", "energy", "memory", "p99", "wait", "loss"}) {
    if (figure.name.starts_with(word) && figure.unit != "GB/s") return false;
  }
  return figure.value >= 0 && (figure.resolution == 0 || figure.is_precise());
}

bool is_synchronous(const Case& work) {
  return work.benchmark.starts_with("collective.") || work.benchmark.starts_with("ep.") ||
         work.benchmark.starts_with("train.");
}

class Collector {
 public:
  void add(const Run& run, const Result& result) {
    const Sighting whole{&run, &result, &result.self};
    if (result.ranks.size() < 2 && result.links.empty()) return add_device(whole, "", true);

    std::string members = fmt::format("{} {}\n", result.self.host, result.self.device);
    for (const Member& rank : result.ranks)
      members += fmt::format("{} {}\n", rank.host, rank.device);
    const size_t hosts = hosts_of(result).size();
    const std::string shape =
        fmt::format("{} ranks on {} {}", result.ranks.size(), hosts, result.emulated);
    for (const Figure& figure : result.self.figures) {
      if (is_speed(figure))
        note({Subject::group, true, false, &figure}, shape, members, {}, {whole, figure.value});
    }
    if (!result.links.empty()) return add_links(run, result);
    // Ranks that wait for each other share their group's fate, so only they are each other's peers.
    const std::string company = is_synchronous(*result.work) ? members : shape;
    const size_t pool = pools_.try_emplace(company, pools_.size()).first->second;
    for (const Member& rank : result.ranks)
      add_device({&run, &result, &rank}, fmt::format("pool {}", pool), false);
  }

  std::vector<Series> take() { return std::move(series_); }

 private:
  /// Where a rank says how long it worked or waited, only its own work is held against it.
  void add_device(const Sighting& at, const std::string& pool, bool whole) {
    const std::vector<Figure>& figures = at.member->figures;
    // Emulated ranks are several to a device.
    const std::string id =
        fmt::format("{} {} {}", at.member->host, at.member->device,
                    at.result->emulated && !whole ? at.member - at.result->ranks.data() : 0);
    const Figure* compute = find_figure(figures, "compute_time");
    const Figure* wait = find_figure(figures, "wait_time");
    const Figure* time = find_figure(figures, "time");
    static const Figure own_time{"time less wait_time", 0, "s", Better::lower};
    if (compute != nullptr)
      return note({Subject::device, whole, false, compute}, pool, id, {}, {at, compute->value});
    if (wait != nullptr && time != nullptr && time->value > wait->value)
      return note({Subject::device, whole, false, &own_time}, pool, id, {},
                  {at, time->value - wait->value});
    const bool waits = !whole && is_synchronous(*at.result->work);
    for (const Figure& figure : figures) {
      if (is_speed(figure))
        note({Subject::device, whole, waits, &figure}, pool, id, {}, {at, figure.value});
    }
  }

  void add_links(const Run& run, const Result& result) {
    const bool by_rank = result.links_join_ranks();
    const auto member_at = [&](int end) {
      if (by_rank) return end >= 0 && end < std::ssize(result.ranks) ? &result.ranks[end] : nullptr;
      const auto found = std::ranges::find(result.ranks, end, &Member::device);
      return found == result.ranks.end() ? &result.self : &*found;
    };
    for (const results::Link& link : result.links) {
      const Member* from = member_at(link.from);
      const Member* to = member_at(link.to);
      const Figure* figure = results::headline_of(link.figures);
      if (from == nullptr || to == nullptr || link.from == link.to || figure == nullptr ||
          !is_speed(*figure))
        continue;
      const Place near{from->host, by_rank ? from->device : link.from};
      const Place far{to->host, by_rank ? to->device : link.to};
      Contender ends{near, far};
      note({Subject::link, false, false, figure}, near.host == far.host ? "within" : "between",
           fmt::format("{} {} {} {}", near.host, near.device, far.host, far.device),
           std::move(ends), {{&run, &result, from}, figure->value});
    }
  }

  void note(Series kind, const std::string& pool, const std::string& id, Contender fresh,
            const Reading& reading) {
    const Member& member = *reading.at.member;
    const std::string key =
        fmt::format("{}\n{}\n{} {} {}\n{} {} {}", reading.at.result->work->key, member.model,
                    member.partition, static_cast<int>(kind.subject), pool, kind.figure->name,
                    kind.figure->unit, kind.figure->is_rate());
    const auto [known, is_new] = series_at_.try_emplace(key, series_.size());
    if (is_new) {
      series_.push_back(std::move(kind));
      contender_at_.emplace_back();
    }
    Series& series = series_[known->second];
    const size_t subject = subjects_.try_emplace(id, subjects_.size()).first->second;
    const auto [slot, is_first] =
        contender_at_[known->second].try_emplace(subject, series.contenders.size());
    if (is_first) {
      if (series.subject != Subject::link) fresh.place = {member.host, member.device};
      series.contenders.push_back(std::move(fresh));
    }
    series.contenders[slot->second].readings.push_back(reading);
  }

  std::vector<Series> series_;
  std::unordered_map<std::string, size_t> series_at_;
  std::unordered_map<std::string, size_t> subjects_;
  std::unordered_map<std::string, size_t> pools_;
  std::vector<std::unordered_map<size_t, size_t>> contender_at_;
};

}  // namespace

double Contender::typical() const {
  std::vector<double> values(readings.size());
  std::ranges::transform(readings, values.begin(), &Reading::value);
  return median(std::move(values));
}

std::vector<Series> series_of(const std::vector<const Run*>& runs) {
  Collector collector;
  for (const Run* run : runs) {
    for (const Result& result : run->results) {
      if (result.has_figures()) collector.add(*run, result);
    }
  }
  return collector.take();
}

}  // namespace accelbench::analysis
