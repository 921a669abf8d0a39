#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/fields.hpp"
#include "results/matrix.hpp"
#include "results/metric.hpp"
#include "results/status.hpp"
#include "results/traits.hpp"

namespace accelbench {

/// The name under which `params` holds the digest of the file that this parameter names.
inline std::string digest_field(const std::string& parameter) { return parameter + "_digest"; }
/// Throws Unsupported if the case was planned with another file, as when this host has its own
/// copy, or the file was replaced before a run was resumed.
void require_planned_file(const Fields& params, const std::string& parameter,
                          const std::string& digest);

namespace results {

// A field that is absent or of another type gives nothing.
std::optional<double> number_in(const Fields& fields, std::string_view name);
std::optional<bool> flag_in(const Fields& fields, std::string_view name);
std::string text_in(const Fields& fields, std::string_view name);

struct Case {
  std::string benchmark;
  Fields params;
  std::string label;
  /// Equal for the same benchmark and parameters. A file counts by its digest, where it has one.
  std::string key;
  /// For each parameter that is a path, the digest of what was there. A record has it in `params`
  /// as NAME_digest; it is kept apart here because a command line cannot set it.
  Fields digests;
  Traits traits;
  /// The label as the record has it, which may be empty.
  std::string stated_label;
  /// The values of parameters that the record lacks because it is older than they are.
  Fields implied;

  /// Without traits it has the usual ones for its name.
  static Case of(std::string benchmark, const Fields& recorded, std::string label = "",
                 const std::optional<Traits>& traits = std::nullopt);
  /// `params` with the digests, as a record has them.
  Fields recorded_params() const;
  std::string title() const { return label.empty() ? benchmark : benchmark + " " + label; }
  /// Whether they give the same value to each parameter that both have. Files are told apart by
  /// their digests where both have one, and otherwise by their paths.
  bool agrees_with(const Case& other) const;
};

/// All that a device's sensors gave during a case.
struct SensorLog {
  struct Gauge {
    std::optional<double> min;
    std::optional<double> median;
    std::optional<double> max;
  };

  std::optional<int64_t> readings;
  /// Why readings are missing.
  std::string problem;
  /// The time that the counters cover.
  std::optional<double> seconds;
  std::map<std::string, Gauge> gauges;
  /// How much each counter rose.
  Fields counters;
  std::optional<std::vector<std::string>> throttle_reasons;
};

/// Conditions under load, as verdicts read them. What was not read is 0.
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
  double sustained_power_w = 0;
  std::vector<std::string> throttle_reasons;
  /// The rise of every error counter that was read, by its name.
  Shared<Fields> errors;
  /// What is stored, and what the rest comes from. A loaded run drops it.
  Shared<SensorLog> log;

  static Telemetry of(SensorLog log);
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

/// The run that made a record. Under `accept`, each trial is one.
struct Origin {
  std::string run_id;
  /// Under `accept`: the trial's folder, its stage, and its round, counted from 1.
  std::string trial;
  std::string stage;
  int round = 0;
};

/// A metric beside the hardware's limit for it, or the reason that there is none.
struct Ceiling {
  std::string metric;
  std::optional<double> value;
  std::string unit;
  std::optional<double> percent;
  /// The entry of devices.json, how many of it work at once, and where its value is from.
  std::string peak;
  int count = 0;
  std::string source;
  std::string reason;
};

/// How the samples were taken.
struct Sampling {
  enum class Cache { cold, hot };
  struct WarmUp {
    int samples = 0;
    double seconds = 0;
  };

  std::string timer;
  int64_t calls_per_sample = 1;
  double rest = 0;
  std::string stopped_by;
  std::optional<double> spread;
  double noise = 0;
  Cache cache = Cache::cold;
  double cold_start = 0;
  WarmUp warm_up;
};

/// What a case gave besides its speed.
struct Outputs {
  std::map<std::string, std::vector<std::vector<double>>> tables;
  std::map<std::string, std::vector<double>> series;
  Fields values;

  bool empty() const { return tables.empty() && series.empty() && values.empty(); }
};

/// Where an imported record came from.
struct Source {
  std::string tool;
  std::string file;
  int64_t line = 0;
  /// Runs the tool again for this case.
  std::string command;
  // These two are for the import alone, and are not stored in the record.
  Fields libraries;
  /// Other hosts may have taken part that the file does not name, so a failure is not this host's.
  bool has_unnamed_peers = false;

  bool empty() const { return tool.empty() && command.empty(); }
};

/// The parts of a record that are too large to hold for a whole fleet.
struct Details {
  /// The fault that `--inject` planted.
  std::string injection;
  Source source;
  std::optional<Check> check;
  std::optional<Ceiling> ceiling;
  Outputs outputs;
  /// What one call does, and how that was counted.
  Fields work;
  std::optional<Sampling> timing;
  /// Of the samples.
  Fields percentiles;
};

}  // namespace results

/// A device, and what was measured on it.
struct Member {
  std::string host;
  int device = 0;
  std::string model;
  bool simulated = false;
  bool partition = false;
  std::vector<Metric> metrics;
  Shared<Fields> implementation;
  results::Telemetry telemetry;
  /// Null where nothing was recorded.
  Shared<results::Card> identity;
  /// In a case of ranks.
  std::optional<int> rank;

  const results::Card& card() const { return *identity; }
  /// The NVLink fabric through which it reached other hosts, as in an NVL72 rack; or empty.
  std::string nvlink_domain() const { return results::text_in(*implementation, "nvlink_domain"); }
};

/// One line of results.jsonl. A field that is absent there, or of the wrong type, has its default.
struct Record {
  Shared<results::Case> work;
  /// For a group, its first member's place with the whole group's metrics.
  Member self;
  std::vector<Member> ranks;
  Matrix links;
  std::string backend;
  int launch = 0;
  Status status = Status::error;
  std::string reason;
  /// Of a broken record. One that does not say has a kind that fits its status, and no suspects.
  Failure failure;
  /// When it ended, in seconds since 1970, or 0.
  int64_t time = 0;
  /// Null where nothing was recorded.
  Shared<results::Origin> origin;
  bool optional = false;
  /// It ran, and did not test what it was meant to; `reason` says why.
  bool inconclusive = false;
  /// Its ranks shared a device, so its metrics say nothing of real links.
  bool emulated = false;

  // `summarise` takes these from `details`, so that they can outlive it.
  bool injected = false;
  bool cache_hot = false;
  /// The hardware's limit for `ceiling_metric`, in its standard unit, or 0.
  double ceiling = 0;
  std::string ceiling_metric;
  std::string peak;
  double bytes = 0;
  double flops = 0;
  /// How bytes and FLOPs were counted, and what the inputs were.
  Shared<Fields> conventions;
  std::vector<double> losses;
  /// The step of each loss, where not every step was logged.
  std::vector<double> steps;
  /// One for each device of the case, in the order of `ranks`.
  std::vector<results::Timeline> timelines;
  /// For an imported record, the other tool's command line.
  std::string command;

  // These two are empty in the later records of a very large run that was loaded.
  std::vector<double> samples;
  Shared<results::Details> details;

  /// Makes it `failed` or `error`, as the kind of failure has it, and drops its metrics.
  void fail(Failure how, std::string why);
  void summarise();

  /// A group's ranks, or else its one device.
  std::span<const Member> devices() const { return ranks.empty() ? std::span(&self, 1) : ranks; }
  /// `self`, and then each of `ranks`.
  std::vector<const Member*> members() const;
  /// Whether a link's ends are positions in `ranks`, rather than one host's device indices.
  bool links_join_ranks() const;
  bool is_broken() const { return status == Status::failed || status == Status::error; }
  bool gave_no_answer() const { return is_broken() && failure.kind == FailureKind::no_answer; }
  bool has_metrics() const { return status == Status::passed || status == Status::unverified; }
};

void json_fields(JsonFields& field, Record& record);
void json_fields(JsonFields& field, Member& member);
void json_fields(JsonFields& field, Check& check);

/// The `schema` of a record or a run.json. Reading one that this version cannot throws UsageError.
struct SchemaVersion {};
void json_fields(JsonFields& field, SchemaVersion version);

/// The text of data/record.schema.json.
std::string record_schema();

}  // namespace accelbench
