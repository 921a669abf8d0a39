// DeepEP's tests: V1 normal and low latency, within and across nodes, and V2.

#include <algorithm>

#include "core/text.hpp"
#include "importers/expert_parallel.hpp"

namespace accelbench::importers {
namespace {

constexpr const char* kNormalBytes =
    "DeepEP: rows received, its own included, with their FP8 scales; RDMA counts each token once "
    "for each node it goes to, its own included";
constexpr const char* kLowLatencyBytes =
    "DeepEP low latency: every selection, local ones included, with scales and a 16-byte header";
constexpr const char* kV2Bytes =
    "DeepEP V2: rows received, its own included, with scales, indices and weights";

Draft draft_at(const Line& line, const char* benchmark, const char* bytes, const char* script) {
  return {.tool = "DeepEP",
          .line = line.number,
          .benchmark = benchmark,
          .work = {{"byte_convention", bytes}},
          .command = std::string("python tests/") + script};
}

/// V1's normal mode: the best of a tuning sweep, from each node's first rank.
class NormalMode {
 public:
  void read(const Log& log, const Line& line, Harvest& harvest) {
    static const Pattern setting("(num_tokens|hidden|num_topk_groups|num_topk)=([0-9]{1,9})");
    static const Pattern layout("\\[layout\\] Kernel performance: ~ ms");
    static const Pattern best("\\[tuning\\] Best (dispatch \\(([A-Za-z0-9]+)\\)|combine)([^[]*)");
    if (line.has("[config]") && line.has("num_tokens=")) {
      // Every node prints this line, but only a new test prints it after results.
      if (tests_.empty() || !tests_.back().figures.empty()) tests_.push_back({.line = &line});
      for (const auto& match : setting.find_all(line.text)) {
        const std::string name = match[1].starts_with("num_") ? match[1].substr(4) : match[1];
        tests_.back().params.set(name, match.integer(2));
      }
    }
    if (const auto match = line.has("[layout]") ? layout.find(line.text) : Pattern::Match{};
        match && !tests_.empty())
      tests_.back().layout_ms = std::max(tests_.back().layout_ms, match.number(1));
    if (!line.has("[tuning] Best")) return;
    if (tests_.empty()) tests_.push_back({.line = &line});
    for (const auto& match : best.find_all(line.text)) {
      if (!add_best(match[2].empty() ? "combine" : "dispatch", dtype_named(match[2]), match[3]))
        harvest.unreadable(log, line, "a Best line of DeepEP has no bandwidth that can be read");
    }
  }

  /// A record for each type of dispatch. Combine is always in BF16, so they share its figures.
  void add_drafts(std::vector<Draft>& drafts) const {
    for (const Test& test : tests_) {
      std::vector<std::string> types;
      for (const auto& entry : test.figures) {
        if (!entry.first.empty()) types.push_back(entry.first);
      }
      if (types.empty()) types.emplace_back("bf16");
      const bool internode = test.internode || test.params.find("topk_groups") != nullptr;
      for (const std::string& type : types) {
        Draft& draft =
            drafts.emplace_back(draft_at(*test.line, "ep.normal", kNormalBytes,
                                         internode ? "test_internode.py" : "test_intranode.py"));
        draft.params = test.params;
        draft.params.merge({{"dtype", type}, {"scope", internode ? "internode" : "intranode"}});
        draft.implementation.set("statistic", "the best of a tuning sweep, on the slowest node");
        for (const std::string& part : {type, std::string()}) {
          if (!test.figures.contains(part)) continue;
          for (const Figure& figure : test.figures.at(part)) draft.self.figures.push_back(figure);
        }
        if (test.layout_ms > 0 && !draft.self.figures.empty())
          draft.self.figures.push_back(cost("layout_time", test.layout_ms, "ms"));
      }
    }
  }

 private:
  struct Test {
    const Line* line;
    Fields params;
    /// By the type of dispatch; combine's are under no type.
    std::map<std::string, std::vector<Figure>> figures;
    double layout_ms = 0;
    bool internode = false;
  };

  bool add_best(const std::string& phase, const std::string& type, const std::string& text) {
    static const Pattern near(" ~ GB/s \\(NVL\\)");
    static const Pattern far(" ~ GB/s \\(RDMA\\)");
    // The kernel's own time, in each of the forms that it has had.
    static const Pattern kernel("(\\+|t:) ~ us");
    const auto link = near.find(text);
    if (!link) return false;
    std::vector<Figure>& figures = tests_.back().figures[type];
    keep_slowest(figures, rate(phase + "_bandwidth", link.number(1)));
    if (const auto network = far.find(text)) {
      keep_slowest(figures, rate(phase + "_rdma_bandwidth", network.number(1)));
      tests_.back().internode = true;
    }
    if (const auto time = kernel.find(text))
      keep_slowest(figures, cost(phase + "_time", time.number(2), "us"));
    return true;
  }

  std::vector<Test> tests_;
};

/// Results that every rank prints. A figure that a rank prints twice starts another record.
class RankLines {
 public:
  void read(const Log& log, const Line& line, Harvest& harvest) {
    if (line.has("Testing with")) read_settings(line);
    if (line.has("[rank") && line.has("Dispatch") && line.has("bandwidth") &&
        !read_low_latency(line))
      harvest.unreadable(log, line, "a result line of DeepEP cannot be read");
    if (line.has("EP:") && line.has("GB/s (SO)") && !read_v2(line))
      harvest.unreadable(log, line, "a result line of DeepEP cannot be read");
    if (line.has("Allocating buffer size:") && line.has(" MB") &&
        (drafts_.empty() || !drafts_.back().ranks.empty()))
      drafts_.push_back(low_latency_at(line));
  }

  std::vector<Draft> take() { return std::move(drafts_); }

 private:
  static Draft low_latency_at(const Line& line) {
    Draft draft = draft_at(line, "ep.low_latency", kLowLatencyBytes, "test_low_latency.py");
    draft.params.set("dtype", "fp8");
    return draft;
  }

  void read_settings(const Line& line) {
    static const Pattern setting("([a-z_0-9]+)=([A-Za-z0-9_.]+)");
    settings_ = {};
    for (const auto& match : setting.find_all(line.text)) {
      if (match[1] == "use_fp8_dispatch") {
        settings_.set("dtype", match[2] == "1" || match[2] == "True" ? "fp8" : "bf16");
      } else {
        settings_.set(match[1], match[2]);
      }
    }
  }

  bool read_low_latency(const Line& line) {
    static const Pattern joint(
        "\\[rank +([0-9]{1,6})\\] Dispatch \\+ combine bandwidth: ~ GB/s, avg_t=~ us");
    static const Pattern apart(
        "\\[rank +([0-9]{1,6})\\] Dispatch bandwidth: ~ GB/s, avg_t=~ us \\| "
        "Combine bandwidth: ~ GB/s, avg_t=~ us");
    const auto round_trips = joint.find_all(line.text);
    const auto phases = apart.find_all(line.text);
    for (const auto& match : round_trips)
      add(low_latency_at(line), match.integer(1),
          {cost("time", match.number(3), "us"), rate("bandwidth", match.number(2))});
    for (const auto& match : phases)
      add(low_latency_at(line), match.integer(1),
          {rate("dispatch_bandwidth", match.number(2)),
           cost("dispatch_time", match.number(3), "us"), rate("combine_bandwidth", match.number(4)),
           cost("combine_time", match.number(5), "us")});
    return !round_trips.empty() || !phases.empty();
  }

  bool read_v2(const Line& line) {
    static const Pattern result(
        "EP: *([0-9]{1,6})/([0-9]{1,6}) \\| ([a-z ]+): ~ GB/s \\(SO\\), ~ GB/s \\(SU\\), ~ us");
    const auto matches = result.find_all(line.text);
    for (const auto& match : matches) {
      Draft draft = draft_at(line, "ep.normal", kV2Bytes, "elastic/test_ep.py");
      draft.params = settings_;
      draft.params.set("ranks", match.integer(2));
      const std::string phase = join(words_of(match[3]), "_");
      std::vector<Figure> figures{rate(phase + "_bandwidth", match.number(5)),
                                  cost(phase + "_time", match.number(6), "us")};
      if (match.number(4) > 0) figures.push_back(rate(phase + "_rdma_bandwidth", match.number(4)));
      add(std::move(draft), match.integer(1), figures);
    }
    return !matches.empty();
  }

  void add(Draft fresh, int64_t rank, const std::vector<Figure>& figures) {
    const auto has_room = [&](const Draft& draft) {
      const auto member = std::ranges::lower_bound(draft.ranks, rank, {}, &Member::device);
      return draft.benchmark == fresh.benchmark &&
             draft.params.canonical() == fresh.params.canonical() &&
             (member == draft.ranks.end() || member->device != rank ||
              results::find_figure(member->figures, figures.front().name) == nullptr);
    };
    Draft& draft = !drafts_.empty() && has_room(drafts_.back())
                       ? drafts_.back()
                       : drafts_.emplace_back(std::move(fresh));
    draft.implementation.set("statistic", "the mean of the slowest rank");
    for (const Figure& figure : figures) {
      rank_of(draft, rank).figures.push_back(figure);
      keep_slowest(draft.self.figures, figure);
    }
  }

  Fields settings_;
  std::vector<Draft> drafts_;
};

}  // namespace

void harvest_deepep(const Log& log, Harvest& harvest) {
  NormalMode normal;
  RankLines ranks;
  for (const Line& line : log.lines) {
    normal.read(log, line, harvest);
    ranks.read(log, line, harvest);
  }
  std::vector<Draft> drafts = ranks.take();
  normal.add_drafts(drafts);
  std::ranges::stable_sort(drafts, {}, &Draft::line);
  finish_drafts(log, std::move(drafts), harvest);
}

}  // namespace accelbench::importers
