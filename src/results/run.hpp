#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/fields.hpp"
#include "results/metric.hpp"
#include "results/status.hpp"

/// A run as its readers see it: typed, in standard units, and small enough for a fleet. An optional
/// field that is absent or of the wrong type has its default here.
namespace accelbench::results {

struct Figure {
  std::string name;
  double value = 0;
  std::string unit;
  Better better = Better::higher;
  /// The step to which another tool rounded it, or 0.
  double resolution = 0;
  /// What a share was divided by, such as "989 TFLOP/s". Equal ones are shared. Null if unstated.
  std::shared_ptr<const std::string> basis;

  bool is_rate() const { return better == Better::higher; }
  bool is_precise() const { return value > 100 * resolution; }
};

/// Converts to s, GB/s, TFLOP/s, GiB, J or Hz, or leaves it. Throws UsageError for "gb/s".
Figure in_standard_unit(Figure figure);

/// Null if there is none by that name.
const Figure* find_figure(const std::vector<Figure>& figures, std::string_view name);
/// The figure that a case is known by: its first precise rate, or else its first figure.
const Figure* headline_of(const std::vector<Figure>& figures);

// A field that is absent or of another type gives nothing.
std::optional<double> number_in(const Fields& fields, std::string_view name);
std::string text_in(const Fields& fields, std::string_view name);

/// Conditions under load. What was not read is 0.
struct Telemetry {
  double core_clock_mhz = 0;
  double temperature_c = 0;
  double power_w = 0;
  /// The highest seen, because an idle link rests at a lower one.
  double pcie_generation = 0;
  double pcie_width = 0;
  double pcie_replays = 0;
  double ecc_corrected = 0;
  double ecc_uncorrected = 0;
  double seconds = 0;
  std::vector<std::string> throttle_reasons;
  /// The rise of every error counter that was read, by its name. Equal ones are shared. May be
  /// null.
  std::shared_ptr<const Fields> errors;
};

/// How one device fared during a long case. A value that was not read is NaN.
struct Timeline {
  std::vector<float> seconds;
  /// Each has a value for each of `seconds`.
  std::map<std::string, std::vector<float>> series;
};

/// What tells one card from another. What was not recorded is empty.
struct Card {
  std::string uuid;
  std::string serial;
  std::string pci_address;
};

/// A device, and what was measured on it.
struct Member {
  std::string host;
  int device = 0;
  std::string model;
  bool simulated = false;
  bool partition = false;
  std::vector<Figure> figures;
  /// Equal ones are shared. Never null in a Run.
  std::shared_ptr<const Fields> implementation;
  Telemetry telemetry;
  /// Equal ones are shared. Null where nothing was recorded.
  std::shared_ptr<const Card> identity;

  const Card& card() const;
};

struct Link {
  int from = 0;
  int to = 0;
  std::vector<Figure> figures;
};

struct Case {
  std::string benchmark;
  Fields params;
  std::string label;
  /// Equal for the same benchmark and parameters. A file counts by its digest, where it has one.
  std::string key;
  /// For each parameter that is a path, the digest of what was there. A record has it in `params`
  /// as NAME_digest; it is kept apart here because a command line cannot set it.
  Fields digests;

  static Case of(std::string benchmark, const Fields& recorded, std::string label = "");
  /// `params` with the digests, as a record has them.
  Fields recorded_params() const;
  std::string title() const { return label.empty() ? benchmark : benchmark + " " + label; }
  /// Whether they give the same value to each parameter that both have. Files are told apart by
  /// their digests where both have one, and otherwise by their paths.
  bool agrees_with(const Case& other) const;
};

/// The run that made a record. Under `accept`, each trial is one.
struct Origin {
  std::string run_id;
  /// Under `accept`: the trial's folder, its stage, and its round, counted from 1.
  std::string trial;
  std::string stage;
  int round = 0;
};

/// One record.
struct Result {
  std::shared_ptr<const Case> work;
  /// For a group, its first member's place with the whole group's figures.
  Member self;
  std::vector<Member> ranks;
  std::vector<Link> links;
  std::string backend;
  int launch = 0;
  Status status = Status::error;
  std::string reason;
  /// Of a broken record. One that does not say has a kind that fits its status, and no suspects.
  Failure failure;
  /// When it ended, in seconds since 1970, or 0.
  int64_t time = 0;
  /// Equal ones are shared. Null where nothing was recorded.
  std::shared_ptr<const Origin> origin;
  bool optional = false;
  /// It ran, and did not test what it was meant to; `reason` says why.
  bool inconclusive = false;
  bool injected = false;
  bool cache_hot = false;
  /// Its ranks shared a device, so its figures say nothing of real links.
  bool emulated = false;
  /// The hardware's limit for the headline figure, or 0, and its entry in devices.json.
  double ceiling = 0;
  std::string peak;
  double bytes = 0;
  double flops = 0;
  /// How bytes and FLOPs were counted, and what the inputs were. Never null in a Run.
  std::shared_ptr<const Fields> conventions;
  /// Empty in the later records of a very large run.
  std::vector<float> samples;
  std::vector<double> losses;
  /// The step of each loss, where not every step was logged.
  std::vector<double> steps;
  /// One for each device of the case, in the order of `ranks`.
  std::vector<Timeline> timelines;
  /// For an imported record, the other tool's command line.
  std::string command;

  /// Whether a link's ends are positions in `ranks`, rather than one host's device indices.
  bool links_join_ranks() const;
  bool is_broken() const { return status == Status::failed || status == Status::error; }
  bool has_figures() const { return status == Status::passed || status == Status::unverified; }
};

struct Host {
  Fields facts;
  /// Each library's version.
  Fields libraries;
  Fields environment;
  /// Each device's identity, settings, limits and lifetime counters, by index.
  std::map<int, Fields> devices;
};

struct Publication {
  std::string source;
  std::string conditions;
};

struct Run {
  std::string name;
  /// As the user gave it.
  std::string path;
  std::string version;
  std::string started;
  std::vector<std::string> command;
  std::optional<Publication> published;
  std::map<std::string, Host> hosts;
  /// The site's profile that the run was given, and its text.
  std::string profile_path;
  std::string profile;
  /// Of a run in stages: the nodes that it was to judge, and the stages that each must pass.
  std::vector<std::string> nodes;
  std::vector<std::string> stages;
  /// The cases that run.json's plan requires.
  std::vector<Case> planned;
  std::deque<Result> results;
  std::vector<std::string> warnings;
  /// Whether a last record was lost.
  bool is_torn = false;

  /// Empty if the run does not describe it.
  const Host& host(const std::string& host_name) const;
  const Fields& device_of(const Member& member) const;
};

/// A fleet's take much memory, and only a report shows them.
enum class Timelines { kept, dropped };

/// Reads a run folder, a results.jsonl, or "published:NAME". Throws UsageError, with the file and
/// line, unless there is at least one record.
Run load_run(const std::string& path, Timelines timelines = Timelines::kept);

/// Every baseline of data/published.json.
std::vector<Run> published_runs();

/// The dense peaks in data/devices.json of the device with this name, if it has any.
std::map<std::string, double> peaks_of(const std::string& model);

}  // namespace accelbench::results
