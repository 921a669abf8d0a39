#include "importers/harvest.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace accelbench::importers {
namespace {

void harvest_any(const Log& log, const std::string& collective, Harvest& harvest) {
  harvest_nvbandwidth_json(log, harvest);
  if (harvest.drafts.empty()) harvest_superbench(log, harvest);
  if (!harvest.drafts.empty()) return;
  harvest_nccl_tests(log, collective, harvest);
  for (const auto reader : {harvest_nvbandwidth_text, harvest_deepep, harvest_mori,
                            harvest_torchtitan_log, harvest_torchtitan_submission})
    reader(log, harvest);
  if (log.first_long_line == 0 || harvest.drafts.empty()) return;
  harvest.note(log, log.first_long_line,
               fmt::format("lines are read only to the limit of {}, and this one is longer",
                           format_size(limits::kLogLineBytes)));
}

}  // namespace

Harvest harvest_of(const Log& log, const std::string& collective) {
  Harvest harvest;
  try {
    harvest_any(log, collective, harvest);
  } catch (const UsageError& error) {
    if (std::string_view(error.what()).starts_with(log.path + ":")) throw;
    throw UsageError(log.path + ": " + error.what());
  }
  if (!harvest.drafts.empty()) return harvest;
  if (!harvest.notes.empty())
    throw UsageError(harvest.notes.front() + ", and the file has no result");
  const Line& first = log.lines.front();
  log.refuse(first.number,
             first.has("\"schema\"")
                 ? "these are accelbench's own results, which need no importing"
                 : "no result of nccl-tests, rccl-tests, nvbandwidth, DeepEP, MoRI, torchtitan or "
                   "SuperBench was recognised; the file starts '" +
                       first.text.substr(0, 60) + "'");
}

void Harvest::note(const Log& log, int64_t line, const std::string& text) {
  notes.push_back(fmt::format("{}:{}: {}", log.path, line, text));
}

void Harvest::unreadable(const Log& log, const Line& line, const std::string& problem) {
  static const Pattern comma("[0-9],[0-9]{1,2}([^0-9]|$)");
  if (!log.is_unfinished(line))
    log.refuse(line.number, problem + (comma.find(line.text) ? kCommaHint : ""));
  if (!torn) note(log, line.number, "the last line is torn; what comes before it is used");
  torn = true;
}

std::string collective_named(std::string_view word) {
  const auto letters = [](std::string_view text) {
    std::string kept = lower_case(text);
    std::erase_if(kept, [](char letter) { return letter == '_' || letter == '-'; });
    return kept;
  };
  // A name comes before those that it contains.
  for (const char* name : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",
                           "send_recv", "hypercube", "scatter", "gather", "reduce"}) {
    if (letters(word).find(letters(name)) != std::string::npos) return name;
  }
  return "";
}

std::string dtype_named(std::string_view word) {
  std::string name = lower_case(word);
  if (name.starts_with("torch.")) name.erase(0, 6);
  if (name.starts_with("fp8") || name.starts_with("float8") || name.starts_with("f8")) return "fp8";
  if (name == "float" || name == "float32") return "fp32";
  if (name == "half" || name == "float16") return "fp16";
  if (name == "double" || name == "float64") return "fp64";
  return name == "bfloat16" ? "bf16" : name;
}

const Line* python_failure(const Log& log) {
  static const Pattern exception("^[A-Za-z_][A-Za-z_.]*(Error|Exception)(: |:?$)");
  const Line* launcher = nullptr;
  bool in_traceback = false;
  for (const Line& line : log.lines) {
    in_traceback |= line.has("Traceback (most recent call last)");
    const bool is_exception = in_traceback && exception.find(line.text.substr(0, 200));
    // The launcher's own complaint says less than its child's.
    if (is_exception && !line.has("ChildFailedError") && !line.has("ProcessRaisedException"))
      return &line;
    if (launcher == nullptr &&
        (is_exception || line.has("failed (exitcode") || line.has("Segmentation fault") ||
         line.has("OutOfMemoryError") || (line.has("slurmstepd") && line.has("CANCELLED"))))
      launcher = &line;
  }
  return launcher;
}

}  // namespace accelbench::importers
