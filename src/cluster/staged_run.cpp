#include "cluster/staged_run.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "analysis/wording.hpp"
#include "cluster/acceptance.hpp"
#include "cluster/slurm_queries.hpp"
#include "cluster/staged_suite.hpp"
#include "cluster/trial_runner.hpp"
#include "core/files.hpp"
#include "core/paths.hpp"
#include "core/text.hpp"
#include "harness/interruption.hpp"
#include "harness/log_file.hpp"
#include "harness/manifest.hpp"
#include "harness/site_profile.hpp"
#include "host/description.hpp"
#include "ranks/launcher.hpp"
#include "report/diagnosis.hpp"
#include "report/document.hpp"
#include "report/verdict_json.hpp"
#include "results/run_folder.hpp"

namespace accelbench::cluster {
namespace {

namespace fs = std::filesystem;

/// The options that decide which records a run has.
Words defining_words(const RunOptions& options) {
  return run_words({.settings = options.settings,
                    .backend = options.backend,
                    .devices = options.devices,
                    .ranks = options.ranks,
                    .launches = options.launches});
}

RunFolder open_folder(const RunOptions& options, const StagedSuite& suite, const Words& nodes) {
  const std::string& out = *options.out;
  if (options.resume) {
    RunFolder folder = RunFolder::reopen(out);
    if (suite != staged_suite_of_run(out))
      throw UsageError(fmt::format("cannot resume {}: that run had another suite", out));
    const Words before = folder.manifest().value("/acceptance/options"_json_pointer, Words{});
    if (before != defining_words(options)) {
      throw UsageError(fmt::format("cannot resume {}: give it the same options, which were '{}'",
                                   out, bash_words(before)));
    }
    return folder;
  }
  Json manifest = make_manifest(options.command, {}, {});
  manifest.erase("plan");
  manifest["acceptance"] = {{"options", defining_words(options)}, {"nodes", nodes}};
  RunFolder folder = RunFolder::create(out, std::move(manifest));
  fs::create_directory(out + "/stages");
  for (const auto& [stage, text] : suite) replace_file(suite_file_of(stage, out), text);
  return folder;
}

/// Gathers every trial's records and hosts at the top of the folder.
void merge_trials(const RunFolder& folder, const StagedSuite& suite) {
  Json manifest = folder.manifest();
  manifest["hosts"] = Json::array();
  std::string records;
  for (const auto& entry : suite) {
    const std::string stage = fmt::format("{}/stages/{}/", folder.path(), name_of(entry.first));
    for (const std::string& name : names_in(stage)) {
      const std::string lines = read_from(stage + name + "/results.jsonl", 0);
      records += lines.substr(0, lines.rfind('\n') + 1);  // without a torn last line
      if (entry.first != Stage::node) continue;
      const Json own = Json::parse(read_from(stage + name + "/run.json", 0), nullptr, false);
      if (own.contains("hosts")) manifest["hosts"].push_back(own["hosts"].at(0));
    }
  }
  replace_file(folder.path() + "/run.json", dump(manifest, 2) + "\n");
  replace_file(folder.path() + "/results.jsonl", records);
}

std::string drain_commands(const analysis::Diagnosis& diagnosis) {
  std::string commands;
  for (const std::string& node : diagnosis.bad_hosts) {
    const analysis::Finding& why = *std::ranges::find_if(
        diagnosis.findings, [&](const auto& each) { return each.host == node && !each.undecided; });
    const std::string fault = why.kind == "unknown" ? "slow " + why.work.benchmark : why.kind;
    commands += bash_words({"scontrol", "update", "NodeName=" + node, "State=DRAIN",
                            fmt::format("Reason=accelbench: {} in {}", fault, why.run)}) +
                "\n";
  }
  return commands;
}

void conclude(const std::string& out, const analysis::Diagnosis& diagnosis,
              const analysis::Expectations& expectations, bool is_slurms) {
  replace_file(out + "/diagnosis.json", report::verdict_json(diagnosis));
  for (const auto& [name, hosts] : {std::pair{"good", &diagnosis.good_hosts},
                                    {"bad", &diagnosis.bad_hosts},
                                    {"undecided", &diagnosis.undecided_hosts}}) {
    replace_file(fmt::format("{}/{}-hosts.txt", out, name),
                 join(*hosts, "\n") + (hosts->empty() ? "" : "\n"));
  }
  std::string text = report::diagnosis_text(diagnosis, report::Style::of(STDOUT_FILENO), false);
  if (is_slurms) {
    const std::string commands = drain_commands(diagnosis);
    replace_file(out + "/drain.sh", commands);
    if (!commands.empty()) text += "\nTo drain the bad nodes, review and run:\n" + commands;
  }
  write_all(STDOUT_FILENO, text);

  std::vector<results::Run> runs;
  runs.push_back(results::load_run(out));
  report::Document document(runs, expectations);
  document.diagnosis = diagnosis;
  replace_file(out + "/report.html", report::render_html(document));
  write_all(STDOUT_FILENO,
            fmt::format("\nReport: {0}/report.html\nResults: {0}\n", printable(out)));
}

void print_stages(const StagedSuite& suite, const Words& nodes) {
  report::Table table({{"Stage"}, {"Benchmarks"}});
  for (const auto& [stage, text] : suite) {
    Words names;
    for (const Entry& entry : parse_suite(text, name_of(stage)).entries) {
      if (std::ranges::count(names, entry.benchmark->name) == 0)
        names.push_back(entry.benchmark->name);
    }
    table.add({name_of(stage), join(names, ", ")});
  }
  write_all(STDOUT_FILENO, fmt::format("{}\nDry run on {}; nothing was run or written.\n",
                                       table.render(report::Style::of(STDOUT_FILENO)),
                                       printable(analysis::list_some(nodes, 4))));
}

StagedSuite suite_of(const RunOptions& options) {
  if (options.arguments.empty() && options.resume && options.out)
    return staged_suite_of_run(*options.out);
  return staged_suite_in(options.arguments);
}

/// A node that died between two jobs still needs its verdict. Returns those that are merely absent.
Words take_back_lost_nodes(Allocation& allocation, const std::string& out) {
  const Words first = nodes_of_run(out);
  Words absent = first;
  std::erase_if(absent, [&](const std::string& node) {
    return std::ranges::count(allocation.nodes, node) > 0;
  });
  if (allocation.is_slurms) allocation.lost = unavailable_among(absent);
  std::erase_if(absent, [&](const std::string& node) { return allocation.lost.contains(node); });
  for (const auto& entry : allocation.lost) allocation.nodes.push_back(entry.first);
  // In their first order they pair up as before, so the finished trials still count.
  std::ranges::stable_sort(allocation.nodes, {},
                           [&](const std::string& node) { return std::ranges::find(first, node); });
  return absent;
}

}  // namespace

Words nodes_of_run(const std::string& folder) {
  const std::string file = folder + "/run.json";
  return parse_json(read_from(file, 0), file).value("/acceptance/nodes"_json_pointer, Words{});
}

bool is_staged(const RunOptions& options) { return !suite_of(options).empty(); }

ExitCode run_in_stages(RunOptions options, const Words& program) {
  if (ranks::Launcher::of_this_process())
    throw UsageError("a suite with stages starts its own ranks; run it without srun or mpirun");
  if (options.resume && !options.out)
    throw UsageError("--resume needs --out, the folder of the run to finish");
  const StagedSuite suite = suite_of(options);
  if (!options.arguments.empty()) {
    const Selection checked(options.arguments, options.settings);
  }
  const auto expectations = load_checked_profile(options.profile);
  Allocation allocation = Allocation::of_this_process(program);
  const Words absent = options.resume ? take_back_lost_nodes(allocation, *options.out) : Words{};
  if (Injection::parse(options.injection).rank.value_or(0) >= std::ssize(allocation.nodes)) {
    throw UsageError(fmt::format("--inject: with stages, @N counts nodes from 0, and there are {}",
                                 allocation.nodes.size()));
  }
  if (options.dry_run) {
    print_stages(suite, allocation.nodes);
    return ExitCode::passed;
  }

  options.out = fs::absolute(options.out.value_or(RunFolder::default_path(host::name())));
  const RunFolder folder = open_folder(options, suite, allocation.nodes);
  std::vector<Stage> stages;
  for (const auto& entry : suite) stages.push_back(entry.first);
  Ledger ledger(
      allocation.nodes, [&](std::vector<Trial>& round) { run_trials(round, allocation, options); },
      expectations);
  for (const auto& [node, state] : allocation.lost) ledger.add_loss(node, state);
  if (!absent.empty())
    ledger.add_note("Not judged, because this job no longer has them: " + join(absent, ","));
  try {
    const analysis::Diagnosis diagnosis = accept(std::move(ledger), stages, options.ranks);
    merge_trials(folder, suite);
    conclude(*options.out, diagnosis, expectations, allocation.is_slurms);
    return diagnosis.exit_code();
  } catch (const Interrupted&) {
    merge_trials(folder, suite);
    write_all(STDOUT_FILENO,
              "Interrupted. To finish, run again with --resume and this folder as --out: " +
                  printable(*options.out) + "\n");
    return ExitCode::incomplete;
  }
}

}  // namespace accelbench::cluster
