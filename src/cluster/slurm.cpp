#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "cluster/staged_run.hpp"
#include "cluster/submit.hpp"
#include "core/clock.hpp"
#include "core/install.hpp"
#include "core/text.hpp"
#include "harness/child_process.hpp"
#include "harness/subprocess.hpp"
#include "host/description.hpp"
#include "results/run_folder.hpp"

namespace accelbench::cluster {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsBetweenLooks = 0.25;
constexpr double kSecondsBetweenQuestions = 5;
/// For the last of a finished job's files to cross a shared file system.
constexpr int kQuestionsAfterTheEnd = 3;

std::string exit_file_in(const std::string& out) { return out + "/logs/exit-code"; }

/// sbatch reads these lines itself, and knows double quotes and backslashes.
std::string directive(const std::string& argument) {
  if (printable(argument) != argument)
    throw UsageError(fmt::format("an sbatch option cannot hold a control character: {}", argument));
  if (bash_words({argument}) == argument) return "#SBATCH " + argument + "\n";
  std::string text = "#SBATCH \"";
  for (const char letter : argument)
    text.append(letter == '"' || letter == '\\' ? "\\" : "").append(1, letter);
  return text + "\"\n";
}

/// Slurm expands `%` in a file's name, unless the name has a backslash.
std::string literal_file_name(const std::string& path) {
  const char special = path.find('\\') != std::string::npos ? '\\' : '%';
  std::string text;
  for (const char letter : path) text.append(letter == special ? 2 : 1, letter);
  return text;
}

std::string directives_for(const Submission& job, const SlurmOptions& options) {
  Words arguments{"--job-name=accelbench", fmt::format("--nodes={}", job.nodes),
                  fmt::format("--time={}", std::ceil(job.time_limit / 60)), "--exclusive"};
  if (is_staged(job.run)) arguments.emplace_back("--no-kill");
  if (job.gpus_per_node) arguments.push_back(fmt::format("--gpus-per-node={}", *job.gpus_per_node));
  if (!options.partition.empty()) arguments.push_back("--partition=" + options.partition);
  if (!options.account.empty()) arguments.push_back("--account=" + options.account);
  if (!job.node_list.empty()) arguments.push_back("--nodelist=" + job.node_list);
  append(arguments, options.sbatch_arguments);
  std::string text;
  for (const std::string& argument : arguments) text += directive(argument);
  return text;
}

/// Each appears in the container under its own name.
Words mounts_for(const Submission& job, const SlurmOptions& options) {
  std::set<std::string> paths{*job.run.out};
  for (const std::string& path : options.mounts) paths.insert(fs::absolute(path));
  for (const std::string& argument : job.run.arguments) {
    if (is_file(argument)) paths.insert(argument);
  }
  if (!job.run.profile.empty()) paths.insert(job.run.profile);
  for (const std::string& path : paths) {
    if (path.find_first_of(",:\n") != std::string::npos)
      throw UsageError("a container cannot mount a path with a comma, colon or newline: " + path);
  }
  return {paths.begin(), paths.end()};
}

/// What follows srun's own options.
Words program_for(const Submission& job, const SlurmOptions& options) {
  const Words kinds{"bare", "docker", "apptainer", "pyxis"};
  const std::string kind = options.container.empty() ? "bare" : lower_case(options.container);
  if (std::ranges::count(kinds, kind) == 0)
    throw UsageError("--container: " + unknown_word("container", kind, kinds));
  if ((kind == "bare") != job.image.empty())
    throw UsageError("--image and --container docker, apptainer or pyxis go together");
  if (job.privileged && kind != "docker") throw UsageError("--privileged needs --container docker");
  if (kind == "bare") return {install::executable()};
  if (job.image.starts_with('-')) throw UsageError("--image cannot start with '-'");

  Words mounts = mounts_for(job, options);
  if (kind == "pyxis") {
    for (std::string& path : mounts) path += ":" + path;
    return {"--container-image=" + job.image, "--container-mounts=" + join(mounts, ","),
            "accelbench"};
  }
  if (kind == "apptainer") {
    const char* driver = job.run.backend == "hip" ? "--rocm" : "--nv";
    return {"apptainer", "exec", driver, "--bind", join(mounts, ","), job.image, "accelbench"};
  }
  Words words{"bash", fs::weakly_canonical(install::data_file("../deploy/slurm/in-docker.sh"))};
  if (job.privileged) words.emplace_back("--privileged");
  for (const std::string& path : mounts) append(words, {"--mount", path});
  append(words, {job.image, "accelbench"});
  return words;
}

std::string command_for(const Submission& job, const SlurmOptions& options) {
  const Words program = program_for(job, options);
  RunOptions run = job.run;
  if (is_staged(run)) {
    Words words{install::executable()};
    append(words, run_words(run));
    for (const std::string& word : job.image.empty() ? Words{} : program)
      words.push_back("--start-with=" + word);
    return bash_words(words);
  }
  const std::optional<int> ranks = run.ranks ? std::exchange(run.ranks, {}) : job.gpus_per_node;
  return fmt::format("srun --mpi=pmix --cpu-bind=none --ntasks-per-node={} {} {}",
                     ranks ? std::to_string(*ranks) : "\"${SLURM_GPUS_ON_NODE:-1}\"",
                     bash_words(program), bash_words(run_words(run)));
}

std::string script_for(const Submission& job, const SlurmOptions& options) {
  const std::string& out = *job.run.out;
  return fmt::format(R"(#!/bin/bash
{}
mkdir -p {}
{}
code=$?
# A launcher's own failures are not accelbench's exit codes.
if [[ ! -f {} ]]; then code=2; elif ((code > 3)); then code=1; fi
echo "$code" >{}
exit "$code"
)",
                     directives_for(job, options), bash_words({out + "/logs"}),
                     command_for(job, options), bash_words({out + "/run.json"}),
                     bash_words({exit_file_in(out)}));
}

/// A controller that does not answer says nothing of the job.
bool has_left_the_queue(const std::string& id) {
  const Reply reply = consult({"squeue", "--noheader", "--format=%T", "--jobs=" + id});
  return reply.code == 0 ? trim(reply.output).empty() || trim(reply.output) == "COMPLETING"
                         : reply.errors.find("Invalid job id") != std::string::npos;
}

ExitCode follow(const std::string& id, const std::string& out, const std::string& log,
                int64_t shown) {
  Stopwatch since_question;
  for (int times_gone = 0; times_gone < kQuestionsAfterTheEnd;) {
    nap(kSecondsBetweenLooks);
    const std::string code = read_from(exit_file_in(out), 0);
    const std::string news = read_from(log, shown);
    write_all(STDOUT_FILENO, news);
    shown += std::ssize(news);
    if (code.size() == 2 && code[0] >= '0' && code[0] <= '3' && news.empty())
      return static_cast<ExitCode>(code[0] - '0');
    if (since_question.seconds() < kSecondsBetweenQuestions) continue;
    since_question = {};
    times_gone = has_left_the_queue(id) ? times_gone + 1 : 0;
  }
  write_all(STDERR_FILENO,
            fmt::format("accelbench: job {} was stopped before the run ended; to finish it, submit "
                        "it again with --resume and --out {}\n",
                        id, bash_words({out})));
  return ExitCode::incomplete;
}

/// Most sites would queue for ever a job that can never start, such as one of too many nodes.
void require_possible(const std::string& script) {
  const Reply reply = consult({"sbatch", "--test-only"}, script);
  const bool must_only_wait = reply.errors.find("Required node not available") != std::string::npos;
  if (reply.code != 0 && !must_only_wait)
    throw UsageError("sbatch failed: " + join(split(trim(reply.errors), '\n'), "; "));
}

std::string submit_script(const std::string& script, const std::string& out,
                          const std::string& log) {
  const bool was_there = fs::exists(out);
  const bool had_logs = fs::exists(out + "/logs");
  fs::create_directories(out + "/logs");
  fs::remove(exit_file_in(out));
  try {
    const std::string reply = output_of(
        {"sbatch", "--parsable", "--open-mode=append", "--output=" + literal_file_name(log)},
        script);
    replace_file(out + "/logs/job.sbatch", script);
    return split(split(trim(reply), '\n').back(), ';').front();
  } catch (const UsageError&) {
    std::error_code not_empty;
    if (!had_logs) fs::remove(out + "/logs", not_empty);
    if (!was_there) fs::remove(out, not_empty);
    throw;
  }
}

}  // namespace

ExitCode submit_to_slurm(Submission job, const SlurmOptions& options) {
  job.validate();
  RunOptions& run = job.run;
  for (std::string& argument : run.arguments) {
    if (is_file(argument)) argument = fs::absolute(argument);
  }
  if (!run.profile.empty()) run.profile = fs::absolute(run.profile);
  const std::string out = fs::absolute(run.out.value_or(RunFolder::default_path(host::name())));
  run.out = out;
  if (run.resume && !is_file(out + "/run.json"))
    throw UsageError(fmt::format("there is no run to resume in {}: it has no run.json", out));
  if (!run.resume) RunFolder::require_unused(out);
  if (!run.resume && is_file(out + "/logs/job.sbatch"))
    throw UsageError(fmt::format("a job was already submitted for {}; choose another --out", out));

  const std::string script = script_for(job, options);
  if (run.dry_run) {
    write_all(STDOUT_FILENO, script);
    return ExitCode::passed;
  }
  require_possible(script);
  const std::string log = out + "/logs/slurm.log";
  const int64_t earlier_output = std::ssize(read_from(log, 0));
  const std::string id = submit_script(script, out, log);
  write_all(job.wait ? STDERR_FILENO : STDOUT_FILENO,
            fmt::format("Submitted job {}\nResults: {}\n", printable(id), printable(out)));
  if (!job.wait) return ExitCode::passed;
  try {
    return follow(id, out, log, earlier_output);
  } catch (const Interrupted&) {
    write_all(STDERR_FILENO, fmt::format("Job {0} goes on; to stop it: scancel {0}\n", id));
    throw;
  }
}

}  // namespace accelbench::cluster
