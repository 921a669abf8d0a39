#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "cli/answers.hpp"
#include "cli/doctor.hpp"
#include "cli/list.hpp"
#include "cluster/staged_run.hpp"
#include "cluster/submit.hpp"
#include "core/install.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "device/pjrt_search.hpp"
#include "harness/child_process.hpp"
#include "harness/rank_worker.hpp"
#include "harness/run.hpp"
#include "harness/worker.hpp"

namespace accelbench {
namespace {

constexpr const char* kExitCodes =
    "Exit codes: 0 passed; 1 a wrong result, crash or hang; 2 bad usage, input or environment;\n"
    "3 incomplete: a required case was unsupported or did not run.";

constexpr const char* kRunHelp = "A run folder, a results.jsonl, or published:NAME";

void add_profile(CLI::App* command, std::string& path) {
  command->add_option("--profile", path, "This site's expectations, over the shipped ones")
      ->type_name("FILE");
}

/// Takes one word each time that it is given, so that it cannot swallow the files after it.
void add_repeatable(CLI::App* command, const char* name, const char* value, const char* help,
                    std::vector<std::string>& words) {
  command->add_option(name, words, help)->type_name(value)->allow_extra_args(false);
}

double parse_time_limit(const std::string& option, const std::string& text) {
  double seconds = 0;
  try {
    seconds = parse_seconds(text);
  } catch (const UsageError& error) {
    throw UsageError(option + ": " + error.what());
  }
  if (seconds <= 0) throw UsageError(option + " must be above 0, not " + text);
  return seconds;
}

/// It must follow `--backend`, whose value it reads.
void choose_pjrt_plugin(const std::string& path, RunOptions& options) {
  if (const std::string backend = options.backend.value_or("auto");
      backend != "auto" && backend != "pjrt")
    throw UsageError("--pjrt-plugin does not go with --backend " + backend);
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable))
    throw UsageError(fmt::format("--pjrt-plugin: there is no file '{}'", path));
  options.backend = "pjrt";
  setenv(kPjrtPluginVariable, std::filesystem::absolute(path).c_str(), /*replace=*/1);
}

/// What `run` and `submit` share.
void add_run_options(CLI::App* run, RunOptions& options, const char* ranks_help) {
  const auto text_option = [&](const char* name, const char* value, const char* help,
                               const std::function<void(const std::string&)>& take) {
    run->add_option_function<std::string>(name, take, help)->type_name(value);
  };
  run->add_option("what", options.arguments,
                  "A YAML file, a shipped suite, a benchmark, or a prefix such as 'transfer'")
      ->type_name("NAME");
  text_option("--backend", "NAME", "auto (the default), cpu, cuda, hip or pjrt",
              [&](const std::string& name) { options.backend = lower_case(name); });
  text_option("--pjrt-plugin", "PATH", "Use the pjrt back end with this plug-in, not libtpu",
              [&](const std::string& path) { choose_pjrt_plugin(path, options); });
  text_option("--devices", "LIST", "Indices, ranges or UUIDs, as in 0,2-3; all by default",
              [&](const std::string& list) { options.devices = list; });
  run->add_option_function<int>(
         "--ranks", [&](int count) { options.ranks = count; }, ranks_help)
      ->check(CLI::Range(1, 65536).description(""))
      ->type_name("N");
  run->add_option("--set", options.settings, "Override a parameter; lists multiply")
      ->type_name("KEY=V1,V2");
  run->add_option_function<int>(
         "--launches", [&](int count) { options.launches = count; },
         "Repeat the run in this many fresh processes (default 1)")
      ->check(CLI::Range(1, 10000).description(""))
      ->type_name("N");
  text_option(
      "--timeout", "SECONDS", "For each case (default 300, and more for a long one)",
      [&](const std::string& text) { options.timeout = parse_time_limit("--timeout", text); });
  run->add_flag("--trace", options.trace,
                "Also write trace.json for Perfetto, from a separate pass");
  text_option("--out", "DIR", "The run folder (default runs/TIME-HOST)",
              [&](const std::string& path) {
                if (path.empty()) throw UsageError("--out needs a folder's name");
                options.out = path;
              });
  run->add_flag("--resume", options.resume, "Finish the run in --out");
  run->add_option("--inject", options.injection,
                  "A fire drill: corrupt, slow:PERCENT, hang or crash, and @RANK to choose where")
      ->type_name("FAULT");
  add_profile(run, options.profile);
  run->footer(kExitCodes);
}

CLI::App* add_run(CLI::App& app, RunOptions& options, std::vector<std::string>& program) {
  CLI::App* run =
      app.add_subcommand("run", "Measure and check; with no arguments, the quick suite");
  add_run_options(
      run, options,
      "Start this many ranks on this host (default 1); under mpirun or srun, leave it out");
  run->add_flag("--dry-run", options.dry_run, "Show the cases, and run nothing");
  // How `submit` puts the stages' steps in a container.
  run->add_option("--start-with", program)->allow_extra_args(false)->group("");
  return run;
}

void add_text(CLI::App* command, const char* name, const char* value, const char* help,
              std::string& text) {
  command->add_option(name, text, help)->type_name(value);
}

CLI::App* add_scheduler(CLI::App* submit, const char* name, const char* summary,
                        cluster::Submission& job) {
  CLI::App* command = submit->add_subcommand(name, summary);
  command->add_option("--nodes", job.nodes, "How many nodes")
      ->required()
      ->check(CLI::Range(1, 65536).description(""))
      ->type_name("N");
  command
      ->add_option_function<int>(
          "--gpus-per-node", [&](int count) { job.gpus_per_node = count; },
          "The devices to ask for on each")
      ->check(CLI::Range(1, 256).description(""))
      ->type_name("N");
  add_text(command, "--nodelist", "LIST", "Which nodes", job.node_list);
  command
      ->add_option_function<std::string>(
          "--time",
          [&](const std::string& text) { job.time_limit = parse_time_limit("--time", text); },
          "The job's limit, as in 90min (default 4h)")
      ->type_name("SECONDS");
  add_text(command, "--image", "NAME", "A container image that has accelbench", job.image);
  command->add_flag("--privileged", job.privileged, "Run the containers in privileged mode");
  command->add_flag("--wait", job.wait, "Follow the job, and exit with the run's code");
  command->add_flag("--dry-run", job.run.dry_run, "Print the job, and submit nothing");
  add_run_options(command, job.run, "Ranks on each node (default: one for each device)");
  return command;
}

CLI::App* add_slurm(CLI::App* submit, cluster::Submission& job, cluster::SlurmOptions& options) {
  CLI::App* command = add_scheduler(submit, "slurm", "As a Slurm batch job", job);
  add_text(command, "--partition", "NAME", "Slurm's partition", options.partition);
  add_text(command, "--account", "NAME", "The account to charge", options.account);
  add_repeatable(command, "--sbatch", "OPTION", "One more for sbatch, as in --sbatch=--qos=high",
                 options.sbatch_arguments);
  add_text(command, "--container", "KIND", "bare (the default), docker, apptainer or pyxis",
           options.container);
  add_repeatable(command, "--mount", "PATH", "One more path for the container to see",
                 options.mounts);
  return command;
}

CLI::App* add_kubernetes(CLI::App* submit, cluster::Submission& job,
                         cluster::KubernetesOptions& options) {
  CLI::App* command = add_scheduler(submit, "k8s", "As Kubernetes Jobs, or an MPIJob", job);
  add_text(command, "--accelerator", "KIND", "nvidia (the default), amd, tpu or none",
           options.accelerator);
  add_text(command, "--volume-claim", "NAME", "The claim that keeps the results",
           options.volume_claim);
  add_text(command, "--host-path", "DIR", "Or a folder of each node that does", options.host_path);
  add_text(command, "--namespace", "NAME", "By default kubectl's", options.name_space);
  add_text(command, "--name", "NAME", "Of the objects (default accelbench-TIME)", options.name);
  add_text(command, "--shared-memory", "SIZE", "Of /dev/shm (default 16GiB)",
           options.shared_memory);
  add_repeatable(command, "--selector", "KEY=VALUE", "A label that the nodes must have",
                 options.selectors);
  add_repeatable(command, "--resource", "KEY=VALUE", "One more limit for each pod, such as NICs",
                 options.resources);
  return command;
}

CLI::App* add_doctor(CLI::App& app, std::string& profile, bool& json) {
  CLI::App* command =
      app.add_subcommand("doctor", "Say what this host has, what is wrong with it, and the remedy");
  add_profile(command, profile);
  command->add_flag("--json", json, "Print JSON");
  command->footer("Exit codes: 0 no problem; 1 a problem; 2 bad input; 3 something is unknown.");
  return command;
}

CLI::App* add_compare(CLI::App& app, CompareArguments& arguments) {
  CLI::App* command = app.add_subcommand("compare", "Say whether a run is slower than another");
  command->add_option("base", arguments.base, kRunHelp)->required()->type_name("RUN");
  command->add_option("candidate", arguments.candidate, kRunHelp)->required()->type_name("RUN");
  command->add_option("--margin", arguments.margin, "The slowdown to tolerate (default 5)")
      ->type_name("PERCENT");
  add_repeatable(command, "--vary", "WHAT",
                 "What is meant to differ: hardware, driver, libraries, power, clocks, host, "
                 "environment, implementation, convention, inputs, all, or a parameter",
                 arguments.vary);
  add_repeatable(command, "--where", "KEY=VALUE", "Leave out cases with another value",
                 arguments.where);
  add_repeatable(command, "--metrics", "LIST", "Only these metrics", arguments.metrics);
  command->add_flag("--json", arguments.json, "Print JSON");
  command->add_option("--junit", arguments.junit, "Also write JUnit XML")->type_name("FILE");
  command->add_option("--markdown", arguments.markdown, "Also write Markdown")->type_name("FILE");
  command->footer(
      "Exit codes: 0 the same or improved; 1 a regression or a failed case; 2 bad input;\n"
      "3 missing or inconclusive.");
  return command;
}

CLI::App* add_diagnose(CLI::App& app, DiagnoseArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("diagnose", "Say which host, device or link is bad, and why");
  command->add_option("runs", arguments.runs, kRunHelp)->required()->type_name("RUN");
  add_profile(command, arguments.profile);
  command->add_flag("--json", arguments.json, "Print JSON");
  command->footer(
      "Exit codes: 0 nothing fails; 1 something fails; 2 bad input; 3 a host is undecided.");
  return command;
}

CLI::App* add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App* command = app.add_subcommand("report", "Write up one run, or several side by side");
  command->add_option("runs", arguments.runs, kRunHelp)->required()->type_name("RUN");
  command
      ->add_option("--format", arguments.format,
                   "html, md, csv, torchtitan or mad (default: as --out ends, or html)")
      ->type_name("NAME");
  command->add_option("--out", arguments.out, "A file or a folder (default: standard output)")
      ->type_name("FILE");
  command->add_option("--entity", arguments.entity, "For torchtitan: who ran it")
      ->type_name("NAME");
  add_profile(command, arguments.profile);
  return command;
}

CLI::App* add_import(CLI::App& app, importers::ImportOptions& options,
                     std::vector<std::string>& settings) {
  CLI::App* command = app.add_subcommand("import", "Convert other tools' output to a run folder");
  command
      ->add_option(
          "files", options.files,
          "Output of nccl-tests, rccl-tests, nvbandwidth, DeepEP, MoRI, torchtitan or SuperBench")
      ->required()
      ->type_name("FILE");
  command->add_option("--out", options.out, "The run folder")->required()->type_name("DIR");
  command
      ->add_option("--host", options.host, "Where a file names no host; {file} is the file's name")
      ->type_name("NAME");
  command->add_option("--device", options.device, "Where a file names no model of device")
      ->type_name("NAME");
  add_repeatable(command, "--set", "KEY=VALUE", "A parameter that a file does not state", settings);
  command->add_option("--collective", options.collective, "What nccl-tests ran, such as all_gather")
      ->type_name("NAME");
  command->footer("Exit codes: 0 everything was read; 2 bad input; 3 a torn line was left out.");
  return command;
}

/// `--set` takes several words, so it also swallows any suite or benchmark that follows it.
void reclaim_arguments(RunOptions& options) {
  const auto is_argument = [&](const std::string& word) {
    const auto position = std::ranges::find(options.command, word);
    return word.find('=') == std::string::npos && position != options.command.end() &&
           *(position - 1) != "--set";
  };
  std::ranges::copy_if(options.settings, std::back_inserter(options.arguments), is_argument);
  std::erase_if(options.settings, is_argument);
}

/// CLI11 only says that a word was not expected.
std::string describe_unexpected(const CLI::App& app) {
  const CLI::App* command = &app;
  while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
  const std::string word = app.remaining(true).front();
  std::vector<std::string> valid;
  if (word.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      if (option->nonpositional()) valid.push_back(option->get_name());
    }
    return unknown_word("option", word.substr(0, word.find('=')), valid);
  }
  for (const CLI::App* each : app.get_subcommands({})) valid.push_back(each->get_name());
  return unknown_word("command", word, valid);
}

int obey(int count, char** words) {
  catch_signals();
  CLI::App app("How fast an AI accelerator is, and whether it computes correctly.", "accelbench");
  app.set_version_flag("--version", "accelbench " + std::string(install::version()));
  app.require_subcommand(0, 1);
  RunOptions run_options{.command = {words, words + count}};
  std::vector<std::string> program;
  const CLI::App* run_command = add_run(app, run_options, program);

  CLI::App* submit = app.add_subcommand("submit", "Run on a cluster, through slurm or k8s");
  submit->require_subcommand(0, 1);
  cluster::Submission job{.run = run_options};
  cluster::SlurmOptions slurm;
  cluster::KubernetesOptions kubernetes;
  const CLI::App* slurm_command = add_slurm(submit, job, slurm);
  const CLI::App* kubernetes_command = add_kubernetes(submit, job, kubernetes);

  std::vector<std::string> listed;
  bool as_json = false;
  CLI::App* list_command = app.add_subcommand(
      "list", "Show the benchmarks and their parameters, the suites and the back ends");
  list_command->add_option("what", listed, "Only this benchmark or prefix")->type_name("NAME");
  list_command->add_flag("--json", as_json, "Print JSON");

  std::string profile;
  const CLI::App* doctor_command = add_doctor(app, profile, as_json);

  CompareArguments comparing;
  DiagnoseArguments diagnosing;
  ReportArguments reporting;
  importers::ImportOptions importing{.command = run_options.command};
  std::vector<std::string> import_settings;
  const std::vector<std::pair<const CLI::App*, std::function<ExitCode()>>> readers{
      {add_compare(app, comparing), [&] { return compare_command(comparing); }},
      {add_diagnose(app, diagnosing), [&] { return diagnose_command(diagnosing); }},
      {add_report(app, reporting), [&] { return report_command(reporting); }},
      {add_import(app, importing, import_settings),
       [&] { return import_command(importing, import_settings); }}};

  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    throw UsageError(app.remaining(true).empty() ? error.what() : describe_unexpected(app));
  }

  if (run_command->parsed()) {
    reclaim_arguments(run_options);
    return static_cast<int>(cluster::is_staged(run_options)
                                ? cluster::run_in_stages(run_options, program)
                                : run(run_options));
  }
  reclaim_arguments(job.run);
  if (slurm_command->parsed()) return static_cast<int>(submit_to_slurm(job, slurm));
  if (kubernetes_command->parsed()) return static_cast<int>(submit_to_kubernetes(job, kubernetes));
  if (doctor_command->parsed()) return static_cast<int>(doctor(profile, as_json));
  for (const auto& [command, execute] : readers) {
    if (!command->parsed()) continue;
    // These have no worker to stop, and never wait, so they would not notice a caught signal.
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
    return static_cast<int>(execute());
  }
  if (!list_command->parsed()) {
    write_all(STDERR_FILENO, app.help());
    return static_cast<int>(ExitCode::bad_usage);
  }
  list(listed, as_json);
  return static_cast<int>(ExitCode::passed);
}

int dispatch(int count, char** words) {
  if (count == 2 && std::string_view(words[1]) == kWorkerCommand) return serve_as_worker();
  if (count == 3 && std::string_view(words[1]) == kRankCommand) {
    if (const auto launcher = ranks::Launcher::of_this_process())
      return serve_as_rank(*launcher, words[2]);
  }
  return obey(count, words);
}

}  // namespace
}  // namespace accelbench

int main(int count, char** words) {
  using namespace accelbench;
  try {
    return dispatch(count, words);
  } catch (const Interrupted&) {
    write_all(STDERR_FILENO, "accelbench: interrupted\n");
    return static_cast<int>(ExitCode::incomplete);
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, "accelbench: " + printable(error.what()) + "\n");
    const std::vector<std::string_view> line(words + 1, words + count);
    for (const auto& [command, list] :
         {std::pair{"compare", "cases"}, {"diagnose", "findings"}, {"doctor", "checks"}}) {
      if (std::ranges::count(line, std::string_view("--json")) > 0 && line[0] == command)
        print_error_json(error.what(), list);
    }
    return static_cast<int>(ExitCode::bad_usage);
  }
}
