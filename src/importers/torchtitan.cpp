// torchtitan's training log, and the Markdown reports of its benchmarks folder.

#include <fmt/core.h>

#include <algorithm>

#include "core/statistics.hpp"
#include "core/text.hpp"
#include "importers/harvest.hpp"

namespace accelbench::importers {
namespace {

Draft draft_at(int64_t line) {
  return {.tool = "torchtitan",
          .line = line,
          .benchmark = "train.llama",
          .work = {{"flop_convention",
                    "torchtitan: 6 x weights + 12 x layers x width x sequence "
                    "for each token, with no discount for the causal mask"}},
          .command = "./run_train.sh"};
}

/// Llama 3 goes by its size alone, as in our own benchmark, and other families by their names.
std::string model_named(const std::string& family, const std::string& size) {
  return lower_case(family).starts_with("llama3") ? lower_case(size)
                                                  : lower_case(family + "-" + size);
}

std::optional<double> without_commas(std::string text) {
  static const Pattern thousands("^[0-9]{1,3}(,[0-9]{3})+(\\.[0-9]+)?$");
  if (thousands.find(text)) std::erase(text, ',');
  return number_from(text);
}

struct Training {
  Draft draft;
  /// Each step's values by name, with one for each rank that logged it.
  std::map<int64_t, std::map<std::string, std::vector<double>>> steps;
  bool recognised = false;
  bool borrowed_peak = false;

  void read_setting(const Line& line) {
    static const Pattern model("Building ([A-Za-z0-9_]+) ([A-Za-z0-9_.-]+)( with |$)");
    static const Pattern device("capacity: (.+) with [0-9.]+ ?GiB");
    static const Pattern size("(local batch size|sequence length|accumulation steps) ([0-9]{1,9})");
    static const Pattern degree("(pp|dp_replicate|dp_shard|cp|tp)=([0-9]{1,5})");
    static const Pattern library("(NCCL|RCCL|torchtitan) version:? ([^ ]+)");
    static const Pattern host("^host +: ([^ ]+)$");
    if (line.has("Building device mesh")) {
      double ranks = 1;
      for (const auto& match : degree.find_all(line.text)) {
        ranks = std::min(ranks * match.number(2), 1e9);
        draft.implementation.set(match[1], match.integer(2));
      }
      draft.params.set("ranks", static_cast<int64_t>(ranks));
    } else if (const auto match =
                   line.has("- Building ") ? model.find(line.text) : Pattern::Match{}) {
      if (match[2] != "device") draft.params.set("model", model_named(match[1], match[2]));
    }
    if (line.has("Trainer is initialized") || line.has("Training starts at")) {
      recognised = true;
      for (const auto& match : size.find_all(line.text)) {
        draft.params.set(match[1].starts_with("local") ? "batch"
                         : match[1].starts_with("seq") ? "sequence"
                                                       : "accumulate",
                         match.integer(2));
      }
      if (draft.params.find("dtype") == nullptr) draft.params.set("dtype", "bf16");
    }
    if (line.has("Float8") && line.has("training active")) draft.params.set("dtype", "fp8");
    if (line.has("Compiling each")) draft.implementation.set("compiled", true);
    recognised |= line.has("[titan]");
    borrowed_peak |= line.has("Peak flops undefined");
    if (const auto match = line.has("capacity: ") ? device.find(line.text) : Pattern::Match{})
      draft.self.model = match[1];
    if (const auto match = line.has(" version") ? library.find(line.text) : Pattern::Match{})
      draft.libraries.set(match[1], match[2]);
    if (const auto match = line.text.starts_with("host ") ? host.find(line.text) : Pattern::Match{})
      draft.self.host = match[1];
  }

  /// False if the line is cut short or garbled.
  bool read_step(const Log& log, const Line& line) {
    static const Pattern field(
        "(step|loss|memory|tps|tflops|mfu): *(-?[0-9][0-9.,]*|-?nan|-?inf|N/A)");
    std::map<std::string, std::string> given;
    for (const auto& match : field.find_all(line.text)) given.try_emplace(match[1], match[2]);
    const std::optional<double> step = without_commas(given["step"]);
    const bool ends = line.text.ends_with('%') || line.text.ends_with("N/A");
    if (!step || *step < 0 || *step > 1e15 || !without_commas(given["tps"]) ||
        (log.is_unfinished(line) && !ends))
      return false;
    recognised = true;
    if (!number_from(given["loss"]) && draft.status != Status::failed)
      draft.fail(fmt::format("torchtitan reported a loss of {} at step {}", given["loss"], *step));
    for (const auto& [name, text] : given) {
      if (const std::optional<double> value = without_commas(text))
        steps[static_cast<int64_t>(*step)][name].push_back(*value);
    }
    return true;
  }

  Draft finish(const Log& log, Harvest& harvest) {
    std::map<std::string, std::vector<double>> steady;
    for (const auto& [step, values] : steps) {
      if (values.contains("loss")) {
        draft.steps.push_back(static_cast<double>(step));
        draft.losses.push_back(median(values.at("loss")));
      }
      // The first step includes compilation and start-up.
      for (const auto& [name, of_ranks] : values) {
        if (step > 1 || name == "memory")
          steady[name].push_back(name == "memory" ? std::ranges::max(of_ranks) : median(of_ranks));
      }
    }
    std::vector<Figure>& figures = draft.self.figures;
    if (steady.contains("tps"))
      figures.push_back(rate("throughput", median(steady["tps"]), "tokens/s"));
    if (steady.contains("tflops"))
      figures.push_back(rate("tflops", median(steady["tflops"]), "TFLOP/s"));
    if (steady.contains("mfu") && (borrowed_peak || median(steady["mfu"]) > 100)) {
      harvest.note(log, draft.line, "MFU is left out: torchtitan used another device's peak");
    } else if (steady.contains("mfu")) {
      figures.push_back(rate("mfu", median(steady["mfu"]), "%"));
    }
    if (steady.contains("memory"))
      figures.push_back(cost("memory", std::ranges::max(steady["memory"]), "GiB"));
    if (steps.contains(100)) draft.outputs.set("throughput_at_step_100", median(steps[100]["tps"]));
    if (!steady.contains("tps") && draft.status != Status::failed)
      harvest.note(log, draft.line, "there is no throughput: no step after the first was logged");
    draft.implementation.set("statistic", "the median of the logged steps after the first");
    return std::move(draft);
  }
};

void add_cell(const std::string& heading, const std::string& cell, Draft& draft) {
  const std::string name = lower_case(heading);
  const std::optional<double> number = without_commas(cell);
  if (number && name.starts_with("tps")) {
    draft.self.figures.insert(draft.self.figures.begin(), rate("throughput", *number, "tokens/s"));
  } else if (number && name.starts_with("memory")) {
    draft.self.figures.push_back(cost("memory", *number, "GiB"));
  } else if (!name.empty() && !cell.empty()) {
    const bool whole = number && cell.size() < 10 && cell.find_first_of(".eE") == std::string::npos;
    draft.params.set(name == "num_nodes" ? "hosts"
                     : name == "gpus"    ? "ranks"
                                         : join(words_of(name), "_"),
                     whole ? Value(static_cast<int64_t>(*number)) : Value(cell));
  }
}

}  // namespace

void harvest_torchtitan_log(const Log& log, Harvest& harvest) {
  std::vector<Training> trainings{{.draft = draft_at(1)}};
  for (const Line& line : log.lines) {
    if ((line.has("Starting job") || line.has("Building device mesh")) &&
        !trainings.back().steps.empty())
      trainings.push_back({.draft = draft_at(line.number)});
    Training& training = trainings.back();
    if (!line.has("step:") || !(line.has("loss:") || log.is_unfinished(line)) ||
        line.has("validate")) {
      training.read_setting(line);
    } else if (!training.read_step(log, line) &&
               (line.has("tps:") || (training.recognised && log.is_unfinished(line)))) {
      harvest.unreadable(log, line, "a step of torchtitan cannot be read");
    }
  }
  if (!trainings.front().recognised) return;
  if (const Line* failure = python_failure(log))
    trainings.back().draft.fail("torchtitan reported: " + failure->text.substr(0, 400));
  for (Training& training : trainings) {
    Draft draft = training.finish(log, harvest);
    if (!training.steps.empty() || draft.status == Status::failed)
      harvest.drafts.push_back(std::move(draft));
  }
}

void harvest_torchtitan_submission(const Log& log, Harvest& harvest) {
  static const Pattern model("Llama ?3(\\.[0-9])? ([0-9]+B)");
  static const Pattern devices("([0-9]{1,3}) x? ?((NVIDIA|AMD) [A-Za-z0-9 -]*[A-Za-z0-9]) GPUs");
  static const Pattern batch("local_batch_size[= ]([0-9]{1,6})");
  if (log.contents.find("TPS") == std::string::npos) return;
  Draft common = draft_at(0);
  int64_t per_host = 0;
  std::vector<std::string> headings;
  for (const Line& line : log.lines) {
    if (!line.text.starts_with('|')) {
      headings.clear();
      if (const auto match = model.find(line.text))
        common.params.set("model", lower_case(match[2]));
      if (const auto match = batch.find(line.text)) common.params.set("batch", match.integer(1));
      if (line.has("converters") && line.has("float8")) common.params.set("dtype", "fp8");
      if (const auto match = devices.find(line.text)) {
        per_host = match.integer(1);
        common.self.model = match[2];
      }
      continue;
    }
    const std::vector<std::string> cells = split(line.text, '|');
    if (line.has("TPS")) headings = cells;
    if (headings.empty() || line.has("TPS") || line.has("--")) continue;
    Draft draft = common;
    draft.line = line.number;
    for (size_t i = 0; cells.size() == headings.size() && i < cells.size(); ++i)
      add_cell(headings[i], cells[i], draft);
    if (results::find_figure(draft.self.figures, "throughput") == nullptr) {
      harvest.unreadable(log, line, "the row has no number under TPS");
      continue;
    }
    const auto hosts = results::number_in(draft.params, "hosts");
    if (hosts && per_host > 0 && draft.params.find("ranks") == nullptr)
      draft.params.set("ranks", per_host * static_cast<int64_t>(*hosts));
    harvest.drafts.push_back(std::move(draft));
  }
}

}  // namespace accelbench::importers
