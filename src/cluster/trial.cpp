#include "cluster/trial.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <list>
#include <set>

#include "analysis/cases.hpp"
#include "analysis/diagnose/diagnose.hpp"
#include "cluster/submit.hpp"
#include "core/portable.hpp"
#include "core/synthetic.hpp"
#include "core/text.hpp"
#include "formats/limits.hpp"
#include "formats/text_file.hpp"
#include "formats/yaml.hpp"
#include "host/description.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "plan/selection.hpp"
#include "plan/suite.hpp"
#include "run/manifest.hpp"
#include "workers/protocol.hpp"

namespace accelbench::cluster {
namespace {

namespace fs = std::filesystem;

constexpr double kTickSeconds = 0.2;
/// A shared file system may take a moment to show what another node wrote.
constexpr double kSecondsToAppear = 5;

double longest_timeout(const std::vector<Entry>& entries) {
  double longest = kDefaultTimeout;
  for (const Entry& entry : entries) {
    Fields largest;
    for (const auto& [name, values] : entry.sweep) largest.set(name, std::ranges::max(values));
    const Benchmark& benchmark = *entry.benchmark;
    longest = std::max(longest, default_timeout(benchmark, benchmark.with_defaults(largest)));
  }
  return longest;
}

/// Any number of nodes may be left, so experts that nobody chose are made to divide among them.
Words fitted_experts(const std::vector<Entry>& entries, int64_t ranks) {
  Words settings;
  for (const Entry& entry : entries) {
    if (entry.sweep.contains("experts")) return {};
    if (const Parameter* experts = entry.benchmark->parameter("experts")) {
      const int64_t usual = std::get<int64_t>(experts->default_value());
      settings = {fmt::format("experts={}", round_up(usual, ranks))};
    }
  }
  return settings;
}

/// What `run` is asked for in one trial, and how long it may then be silent.
struct TrialPlan {
  RunOptions options;
  double patience = 0;

  TrialPlan(const Trial& trial, const RunOptions& whole)
      : options{.arguments = {"kernel.launch"},
                .backend = trial.backend,
                .devices = whole.devices,
                .timeout = whole.timeout,
                .emulate = whole.emulate} {
    std::vector<Entry> entries;
    if (trial.stage != Stage::roll_call) {
      options.arguments = {
          suite_file_of(trial.stage == Stage::search ? Stage::cluster : trial.stage, *whole.out)};
      options.launches = whole.launches;
      options.trace = whole.trace;
      std::string& file = options.arguments.front();
      if (trial.nodes.size() > 2) {
        const RankLimit limit(read_text(file, limits::kYamlBytes));
        if (std::ssize(trial.nodes) * trial.ranks_per_node > limit.most) {
          file = *whole.out + "/stages/cluster-without-experts.yaml";
          replace_file(file, limit.rest);
        }
      }
      entries = load_suite(file).entries;
    }
    for (const std::string& setting : whole.settings) {
      // `run` would refuse a setting that is meant for another stage.
      if (apply_setting(setting, entries)) options.settings.push_back(setting);
    }
    append(options.settings,
           fitted_experts(entries, std::ssize(trial.nodes) * trial.ranks_per_node));
    // A live node's own supervisor ends a case at its timeout, and says so.
    const double timeout = whole.timeout.value_or(longest_timeout(entries));
    patience = timeout + std::min(2 * timeout, 2 * kStartSeconds);
  }
};

/// As Slurm numbers a step's nodes and tasks.
Words in_jobs_order(const Trial& trial, Words all_nodes) {
  std::erase_if(all_nodes, [&](const std::string& node) {
    return std::ranges::count(trial.nodes, node) == 0;
  });
  return all_nodes;
}

/// In a staged run `@N` counts nodes, and the fault strikes that node's first rank.
std::string injection_for(const Trial& trial, const Words& all_nodes, const std::string& text) {
  Injection injection = Injection::parse(text);
  if (text.empty() || trial.stage == Stage::roll_call) return "";
  const std::string& node = all_nodes.at(injection.rank.value_or(0));
  const Words nodes = in_jobs_order(trial, all_nodes);
  const auto found = std::ranges::find(nodes, node);
  if (found == nodes.end()) return "";
  injection.rank = static_cast<int>(found - nodes.begin()) * trial.ranks_per_node;
  return injection.text();
}

Words command_for(const Trial& trial, const Allocation& allocation, RunOptions options) {
  const size_t ranks = trial.nodes.size() * trial.ranks_per_node;
  Words words;
  if (allocation.is_slurms) {
    words = {"srun",
             "--overlap",
             "--cpu-bind=none",
             ranks > 1 ? "--mpi=pmix" : "--mpi=none",
             "--nodelist=" + join(trial.nodes, ","),
             fmt::format("--nodes={}", trial.nodes.size()),
             fmt::format("--ntasks={}", ranks),
             fmt::format("--ntasks-per-node={}", trial.ranks_per_node)};
  } else if (ranks > 1) {
    options.ranks = trial.ranks_per_node;
  }
  append(words, allocation.program);
  append(words, run_words(options));
  return words;
}

Words variables_for(const Trial& trial, const Allocation& allocation) {
  Words variables;
  // Within an NVL72 rack, NCCL would otherwise use no NIC.
  if (trial.stage == Stage::fabric) variables.emplace_back(analysis::kWithoutNvlinkBetweenHosts);
  if (variable("SLURM_PMIX_FENCE").empty()) variables.emplace_back(analysis::kPmixFence);
  // Slurm's PMIx plug-in mixes a node's number in this list with its number in the step. Unless
  // they agree, two nodes that greet each other at once both wait for the other to connect.
  if (allocation.is_slurms)
    variables.push_back("SLURM_JOB_NODELIST=" + join(in_jobs_order(trial, allocation.nodes), ","));
  return variables;
}

/// Reads what a trial has left. Returns whether that is a verdict: every record, or a broken one.
bool collect(Trial& trial, const std::string& folder) {
  try {
    trial.run = results::load_run(folder, results::Purpose::verdict);
    const Plan plan = Manifest::in(folder).plan_of(folder);
    return trial.broken() != nullptr ||
           trial.run.results.size() >= plan.jobs_of_launch(0).size() * plan.launches;
  } catch (const UsageError&) {
    return false;
  }
}

/// A trial's process, which is watched through its log.
class Step {
 public:
  Step(Trial& trial, std::string folder, const Words& command, const Words& variables,
       double patience)
      : trial_(trial), folder_(std::move(folder)), log_(folder_ + ".log"), patience_(patience) {
    const Descriptor log = open_log(log_);
    Process::Options options{.output = log.get(), .errors = log.get()};
    options.variables = variables;
    process_.emplace(command, options);
  }

  /// Whether the trial is over, and filled in.
  bool poll() {
    std::error_code unreadable;
    if (const uintmax_t size = fs::file_size(log_, unreadable); std::exchange(size_, size) != size)
      silence_ = {};
    const std::optional<int> code = process_->poll();
    if (!code && silence_.seconds() < patience_) return false;
    if (!ended_) ended_.emplace();
    if (!collect(trial_, folder_)) {
      const bool has_refused = code == static_cast<int>(ExitCode::bad_usage);
      if (code && !has_refused && ended_->seconds() < kSecondsToAppear) return false;
      if (has_refused) trial_.cause = Trial::Cause::refused;
      if (code == static_cast<int>(ExitCode::incomplete)) trial_.cause = Trial::Cause::interrupted;
      const std::string words = last_words_in(log_);
      trial_.trouble = (code ? fmt::format("the step ended early, with status {}", *code)
                             : fmt::format("it did not answer for {} s", patience_)) +
                       (words.empty() ? "" : "; it last printed: " + words);
    }
    process_->ask_to_stop();
    return true;
  }

 private:
  Trial& trial_;
  std::string folder_;
  std::string log_;
  double patience_;
  std::optional<Process> process_;
  uintmax_t size_ = 0;
  Stopwatch silence_;
  std::optional<Stopwatch> ended_;
};

constexpr std::array kStages{Stage::node,   Stage::devices, Stage::links,
                             Stage::fabric, Stage::pairs,   Stage::cluster};

StagedSuite stages_in_file(const std::string& path) {
  const std::string text = read_text(path, limits::kYamlBytes);
  const YAML::Node root = parse_yaml(text, path, "suite");
  if (!root.IsMap() || !root["stages"]) return {};
  parse_suite(text, path);  // which refuses a bad one by its line
  StagedSuite suite;
  for (const Stage stage : kStages) {
    if (!root["stages"][name_of(stage)]) continue;
    YAML::Node plain;
    plain["benchmarks"] = root["stages"][name_of(stage)];
    suite[stage] = YAML::Dump(plain) + "\n";
  }
  return suite;
}

}  // namespace

const char* name_of(Stage stage) {
  constexpr std::array kNames{"node",  "devices", "links",  "fabric",
                              "pairs", "cluster", "search", "roll-call"};
  return kNames.at(static_cast<size_t>(stage));
}

RankLimit::RankLimit(const std::string& suite) {
  YAML::Node others;
  for (const YAML::Node& item : items_of(parse_yaml(suite, "cluster", "suite")["benchmarks"])) {
    YAML::Node alone;
    alone["benchmarks"].push_back(item);
    bool has_experts = false;
    for (const Entry& entry : parse_suite(YAML::Dump(alone), "cluster").entries) {
      const Parameter* experts = entry.benchmark->parameter("experts");
      if (experts != nullptr) most = std::min(most, experts->most);
      has_experts |= experts != nullptr;
    }
    if (!has_experts) others["benchmarks"].push_back(item);
  }
  if (others.IsMap()) rest = YAML::Dump(others) + "\n";
}

std::string Trial::name() const {
  std::string members = join(nodes, "+");
  if (nodes.size() > 2)
    members = fmt::format("{}-nodes-{:08x}", nodes.size(),
                          static_cast<uint32_t>(Synthetic::named(members).word(0)));
  return fmt::format("{}/{}{}", name_of(stage), members,
                     attempt > 1 ? fmt::format("@{}", attempt) : "");
}

const Record* Trial::broken() const {
  const auto found = std::ranges::find_if(run.results, &Record::is_broken);
  return found == run.results.end() ? nullptr : &*found;
}

Record Trial::record_of_trouble() const {
  Record record{.work = results::Case::of("accept", {{"stage", std::string(name_of(stage))}}),
                .self = {.host = nodes.front()},
                .backend = backend,
                .status = Status::unverified,
                .reason = trouble};
  for (const std::string& node : nodes) record.ranks.push_back({.host = node});
  // Ranks that cannot reach each other refuse to start, too.
  if (cause == Cause::silent || (cause == Cause::refused && nodes.size() > 1)) {
    record.fail({FailureKind::no_answer, is_unresponsive ? std::vector{0} : std::vector<int>{}},
                trouble);
  } else {
    record.inconclusive = true;
  }
  return record;
}

Allocation Allocation::of_this_process(Words program) {
  if (program.empty()) program = {install::executable()};
  const std::string list = variable("SLURM_JOB_NODELIST");
  if (list.empty()) return {{host::name()}, false, std::move(program)};
  return {nodes_in(list), true, std::move(program)};
}

void run_trials(std::vector<Trial>& round, const Allocation& allocation,
                const RunOptions& options) {
  std::set<std::string> stages;
  const Stopwatch clock;
  std::list<Step> running;
  size_t done_before = 0;
  for (Trial& trial : round) {
    const std::string folder = *options.out + "/stages/" + trial.name();
    stages.insert(name_of(trial.stage));
    if (trial.backend.empty()) trial.backend = options.backend.value_or("auto");
    if (trial.stage == Stage::roll_call) fs::remove_all(folder);
    if (collect(trial, folder)) {
      ++done_before;
      continue;
    }
    for (const std::string& node : trial.nodes) {
      if (allocation.lost.contains(node)) trial.trouble = allocation.lost.at(node);
    }
    if (!trial.trouble.empty()) continue;
    fs::create_directories(fs::path(folder).parent_path());
    TrialPlan plan(trial, options);
    plan.options.out = folder;
    plan.options.resume = !read_from(folder + "/results.jsonl", 0).empty();
    if (!plan.options.resume) fs::remove_all(folder);
    plan.options.injection = injection_for(trial, allocation.nodes, options.injection);
    running.emplace_back(trial, folder, command_for(trial, allocation, plan.options),
                         variables_for(trial, allocation), plan.patience);
  }
  write_all(STDERR_FILENO, fmt::format("Stage {}: {} to run, {} done before\n",
                                       join({stages.begin(), stages.end()}, ", "),
                                       counted(running.size(), "trial"), done_before));
  // Those that hang are stopped together, so that their waits do not add up.
  std::list<Step> over;
  while (!running.empty()) {
    nap(kTickSeconds);
    for (auto step = running.begin(); step != running.end();) {
      const auto polled = step++;
      if (polled->poll()) over.splice(over.end(), running, polled);
    }
  }
  for (const Trial& trial : round) {
    const std::string& fault = trial.broken() != nullptr ? trial.broken()->reason : trial.trouble;
    if (!fault.empty())
      write_all(STDERR_FILENO, printable("  " + trial.name() + ": " + fault) + "\n");
  }
  if (!over.empty()) write_all(STDERR_FILENO, fmt::format("  took {:.0f} s\n", clock.seconds()));
}

StagedSuite staged_suite_in(const Words& arguments) {
  const std::map<std::string, std::string> shipped = shipped_suites();
  for (const std::string& argument : arguments) {
    // A pipe can be read only once, and `run` has yet to read it.
    std::error_code unreadable;
    const bool is_own = is_file(argument);
    if (is_own ? !std::filesystem::is_regular_file(argument, unreadable)
               : !shipped.contains(lower_case(argument)))
      continue;
    StagedSuite suite = stages_in_file(is_own ? argument : shipped.at(lower_case(argument)));
    if (suite.empty()) continue;
    if (arguments.size() > 1)
      throw UsageError(fmt::format("'{}' runs in stages, so it must be named alone", argument));
    return suite;
  }
  return {};
}

std::string suite_file_of(Stage stage, const std::string& run_folder) {
  return fmt::format("{}/stages/{}.yaml", run_folder, name_of(stage));
}

StagedSuite staged_suite_of_run(const std::string& run_folder) {
  StagedSuite suite;
  for (const Stage stage : kStages) {
    if (const std::string file = suite_file_of(stage, run_folder); is_file(file))
      suite[stage] = read_text(file, limits::kYamlBytes);
  }
  return suite;
}

}  // namespace accelbench::cluster
