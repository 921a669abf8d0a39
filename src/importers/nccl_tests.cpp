// nccl-tests, and rccl-tests, which prints the same table.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>
#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "importers/harvest.hpp"

namespace accelbench::importers {
namespace {

struct Row {
  int64_t line = 0;
  std::vector<std::string> cells;
};

/// One run of one of the programs.
struct Table {
  int64_t line = 0;
  std::string program;
  std::vector<Member> ranks;
  std::vector<std::string> columns;
  std::vector<Row> rows;
  /// A row that a debug message broke in two.
  Row partial;
  const Line* failure = nullptr;
  bool finished = false;

  /// The first column by that name is out of place, and the second in place.
  std::string cell(const Row& row, std::string_view name, bool in_place = false) const {
    auto column = std::ranges::find(columns, name);
    if (in_place && column != columns.end()) column = std::find(column + 1, columns.end(), name);
    return column == columns.end() ? "" : row.cells[column - columns.begin()];
  }
  double number(const Row& row, std::string_view name, bool in_place = false) const {
    return number_from(cell(row, name, in_place)).value_or(0);
  }
};

/// The collectives that could have printed this table: older versions do not say which did.
std::vector<std::string> candidates_for(const Table& table) {
  if (table.rows.empty()) return {};
  const Row& row = *std::ranges::max_element(
      table.rows, {}, [&](const Row& each) { return table.number(each, "size"); });
  const std::string redop = table.cell(row, "redop");
  const std::string root = table.cell(row, "root");
  const bool reduces = !redop.empty() && redop != "none";
  const bool rooted = !root.empty() && root != "-1";
  const bool checked = number_from(table.cell(row, "#wrong")).has_value();
  const bool lacks_in_place = checked && table.cell(row, "#wrong", true) == "N/A";
  const double factor = table.number(row, "busbw") / std::max(table.number(row, "algbw"), 1e-9);
  // Where each rank holds a share, `count` is the share's elements and `size` the whole.
  const double element = table.number(row, "size") / std::max(table.number(row, "count"), 1.0);
  const std::string type = dtype_named(table.cell(row, "type"));
  const double own = type.ends_with("64")   ? 8
                     : type.ends_with("32") ? 4
                     : type.ends_with("16") ? 2
                                            : 1;
  const bool in_shares = element > 1.5 * own;

  using Names = std::vector<std::string>;
  if (rooted && reduces) return {"reduce"};
  if (rooted) return in_shares ? Names{"gather", "scatter"} : Names{"broadcast"};
  if (in_shares && reduces) return {"reduce_scatter"};
  if (!reduces && lacks_in_place) return {"all_to_all"};
  if (!reduces) return checked ? Names{"all_gather"} : Names{"all_gather", "all_to_all"};
  // With two ranks all-reduce has the factor 1 too, and only its in-place check tells them apart.
  const bool unit_factor = std::abs(factor - 1) < 0.1 && table.ranks.size() > 2;
  return {lacks_in_place || unit_factor ? "send_recv" : "all_reduce"};
}

class Reader {
 public:
  Reader(const Log& log, std::string collective, Harvest& harvest)
      : log_(log), collective_(std::move(collective)), harvest_(harvest) {}

  void read() {
    for (const Line& line : log_.lines) {
      read_surroundings(line);
      read_table(line);
    }
    int64_t entries = 0;
    for (const Table& table : tables_) {
      entries += std::ssize(table.rows) * std::ssize(table.ranks);
      if (entries > limits::kRowsTimesRanks)
        log_.refuse(table.line, fmt::format("rows times ranks passes the limit of {}",
                                            limits::kRowsTimesRanks));
    }
    for (const Table& table : tables_) add_drafts(table);
  }

 private:
  void read_surroundings(const Line& line) {
    static const Pattern version("([NR]CCL) version *:? *([0-9][^ ]*)");
    static const Pattern network("Using network ([A-Za-z][A-Za-z0-9_ ]*)$");
    static const Pattern program("([a-z_]+)_perf");
    if (line.has("CCL version")) {
      if (const auto match = version.find(line.text)) libraries_.set(match[1], match[2]);
    }
    if (line.has("rccl-tests") || line.has("RCCL")) tool_ = "rccl-tests";
    if (line.has("Using network")) {
      if (const auto match = network.find(line.text)) networks_.insert(match[1]);
    }
    if (line.has("NCCL_NVLS_ENABLE set by environment to 0"))
      implementation_.set("in_switch_reduction", false);
    if (line.has("_perf") && !line.has("concluded") && !line.has("CCL INFO")) {
      if (const auto match = program.find(line.text)) program_ = collective_named(match[1]);
    }
    if (tables_.empty() || tables_.back().failure != nullptr || tables_.back().finished) return;
    for (const char* sign : {"Test NCCL failure", "Test CUDA failure", "Test HIP failure",
                             "Test failure", "Test timeout", "Segmentation fault", "srun: error",
                             "exited on signal", "CANCELLED AT"}) {
      if (line.has(sign)) tables_.back().failure = &line;
    }
  }

  /// Each rank that prints has its own table, as when a build without MPI runs as separate jobs.
  Table& start_table(const Line& line) {
    open_[line.rank] = tables_.size();
    return tables_.emplace_back(Table{.line = line.number, .program = std::exchange(program_, "")});
  }

  void read_table(const Line& line) {
    static const Pattern debug("[^ 0-9.-][^ :]*:[0-9]+:[0-9]+ \\[[0-9]+\\] .*NCCL (INFO|WARN)");
    static const Pattern rank(
        "Rank +[0-9]+ .*on +([^ ]+) +device +([0-9]{1,6}) +\\[[^]]*\\] *(.*)");
    std::string text = line.text;
    if (line.has("NCCL INFO") || line.has("NCCL WARN")) {
      const auto noise =
          text.front() >= '0' && text.front() <= '9' ? debug.find(text) : Pattern::Match{};
      text.resize(noise ? noise.start : 0);
    }
    const std::vector<std::string> words = words_of(text);
    if (words.empty()) return;
    Table* table = open_.contains(line.rank) ? &tables_[open_[line.rank]] : nullptr;
    if (text.starts_with('#') && line.has("nThread") && line.has("minBytes")) {
      start_table(line);
    } else if (text.starts_with('#') && line.has("busbw") && line.has("size")) {
      if (table == nullptr || !table->columns.empty()) table = &start_table(line);
      table->columns = words_of(text.substr(1));
    } else if (table == nullptr || table->finished) {
      return;
    } else if (!text.starts_with('#')) {
      add_cells(line, words, *table);
    } else if (const auto match = rank.find(text)) {
      if (std::ssize(table->ranks) == limits::kRanks)
        log_.refuse(line.number, fmt::format("more ranks than the limit of {}", limits::kRanks));
      table->ranks.push_back(
          {.host = match[1], .device = static_cast<int>(match.integer(2)), .model = match[3]});
    } else if (line.has("Out of bounds values")) {
      table->finished = true;
      if (line.has("FAILED")) table->failure = &line;
    }
  }

  void add_cells(const Line& line, const std::vector<std::string>& words, Table& table) {
    if (table.columns.empty() || !(number_from(words[0]) || words[0] == "N/A")) return;
    // Only a row's first piece has the type's name in it.
    const bool starts_row = words.size() > 2 && number_from(words[1]) && !number_from(words[2]) &&
                            words[2] != "N/A" && words[0].find('.') == std::string::npos;
    Row& row = table.partial;
    if (!starts_row && row.cells.empty()) {
      if (log_.is_unfinished(line)) harvest_.unreadable(log_, line, "");
      return;
    }
    if (starts_row && !row.cells.empty()) log_.refuse(row.line, "the row has too few columns");
    if (starts_row) row.line = line.number;
    row.cells.insert(row.cells.end(), words.begin(), words.end());
    // Some versions leave the reduction blank where there is none.
    if (starts_row && words.size() > 3 && words.size() + 1 == table.columns.size() &&
        table.columns[3] == "redop" && number_from(words[3]))
      row.cells.insert(row.cells.begin() + 3, "none");
    if (row.cells.size() < table.columns.size()) {
      if (log_.is_unfinished(line)) harvest_.unreadable(log_, line, "");
      return;
    }
    for (const char* name : {"size", "time", "algbw", "busbw"}) {
      const std::optional<double> value = number_from(table.cell(row, name));
      if (!value || *value < 0 || *value > 1e15)
        log_.refuse(
            line.number,
            fmt::format("the column '{}' holds '{}', which is not a figure{}", name,
                        table.cell(row, name),
                        table.cell(row, name).find(',') != std::string::npos ? kCommaHint : ""));
    }
    table.rows.push_back(std::exchange(row, {}));
  }

  std::string name_of(const Table& table) {
    if (!collective_.empty()) return collective_;
    if (!table.program.empty()) return table.program;
    const std::vector<std::string> candidates = candidates_for(table);
    const std::string hint = collective_named(std::filesystem::path(log_.path).stem().string());
    if (!hint.empty() && (candidates.empty() || std::ranges::count(candidates, hint) > 0))
      return hint;
    if (candidates.empty()) return "unknown";
    harvest_.note(log_, table.line,
                  fmt::format("the log does not name its collective; its columns fit {}. "
                              "--collective says otherwise",
                              join(candidates, " or ")));
    return join(candidates, "_or_");
  }

  Draft common_to(const Table& table) {
    const std::string name = name_of(table);
    Draft draft{.tool = tool_,
                .line = table.line,
                .benchmark = "collective." + name,
                .self = table.ranks.empty() ? Member{} : table.ranks.front(),
                .ranks = table.ranks,
                .implementation = implementation_,
                .work = {{"byte_convention",
                          "nccl-tests: size over time is the algorithm "
                          "bandwidth, and times bus_factor the bus bandwidth"}},
                .libraries = libraries_};
    if (!table.ranks.empty()) draft.params.set("ranks", std::ssize(table.ranks));
    draft.implementation.set("algorithm", "unknown");
    if (!networks_.empty())
      draft.implementation.set("network", join({networks_.begin(), networks_.end()}, ", "));
    if (const auto ranks = static_cast<double>(table.ranks.size()); ranks > 0) {
      const bool whole = name == "broadcast" || name == "reduce" || name == "send_recv";
      draft.work.set("bus_factor",
                     whole ? 1 : (name == "all_reduce" ? 2 : 1) * (ranks - 1) / ranks);
    }
    const std::string program = name == "all_to_all"  ? "alltoall"
                                : name == "send_recv" ? "sendrecv"
                                                      : name;
    const bool one_host =
        std::ranges::count(table.ranks, draft.self.host, &Member::host) == std::ssize(table.ranks);
    draft.command = fmt::format("{}_perf -g {}", program.substr(0, program.find("_or_")),
                                one_host ? std::max<size_t>(table.ranks.size(), 1) : 1);
    return draft;
  }

  static void add_row(const Table& table, const Row& row, Draft& draft) {
    draft.line = row.line;
    draft.params.set("size", static_cast<int64_t>(table.number(row, "size")));
    draft.params.set("dtype", dtype_named(table.cell(row, "type")));
    if (const std::string op = table.cell(row, "redop"); !op.empty() && op != "none" && op != "sum")
      draft.params.set("reduction", op);
    draft.command +=
        fmt::format(" -b {0} -e {0} -d {1}", table.cell(row, "size"), table.cell(row, "type"));
    for (const bool in_place : {false, true}) {
      if (table.number(row, "#wrong", in_place) > 0)
        draft.fail(fmt::format("{} reported {} wrong values", draft.tool,
                               table.cell(row, "#wrong", in_place)));
      if (table.number(row, "time", in_place) <= 0) continue;
      const std::string prefix = in_place ? "in_place_" : "";
      std::vector<Figure>& figures = draft.self.figures;
      figures.push_back(cost(prefix + "time", table.number(row, "time", in_place), "us"));
      for (const auto& [name, column] :
           {std::pair{"algorithm_bandwidth", "algbw"}, std::pair{"bus_bandwidth", "busbw"}})
        figures.emplace_back(rate(prefix + name, table.number(row, column, in_place))).resolution =
            0.01;
    }
    if (draft.self.figures.empty()) draft.fail("the time is zero, which cannot be true");
  }

  void add_drafts(const Table& table) {
    if (table.rows.empty() && table.failure == nullptr) {
      harvest_.note(log_, table.line, "this test printed no result");
      return;
    }
    const Draft common = common_to(table);
    bool some_row_failed = false;
    for (const Row& row : table.rows) {
      // A size too small to share among the ranks is printed as 0, and moves nothing.
      if (table.number(row, "size") == 0) continue;
      add_row(table, row, harvest_.drafts.emplace_back(common));
      some_row_failed |= harvest_.drafts.back().status == Status::failed;
    }
    if (table.failure != nullptr && !(some_row_failed && table.finished)) {
      Draft& draft = harvest_.drafts.emplace_back(common);
      draft.line = table.failure->number;
      draft.fail(tool_ + " reported: " + table.failure->text);
      for (const Member& rank : table.ranks) {
        if (table.failure->text.starts_with(rank.host + ":") && draft.self.host != rank.host)
          draft.self = rank;
      }
    } else if (!table.finished) {
      harvest_.note(log_, table.line, "this test's table has no end, so it may be incomplete");
      harvest_.torn |= !table.partial.cells.empty();
    }
  }

  const Log& log_;
  std::string collective_;
  Harvest& harvest_;
  std::string tool_ = "nccl-tests";
  std::string program_;
  Fields libraries_;
  Fields implementation_;
  std::set<std::string> networks_;
  std::vector<Table> tables_;
  std::map<std::string, size_t> open_;
};

}  // namespace

void harvest_nccl_tests(const Log& log, const std::string& collective, Harvest& harvest) {
  Reader(log, collective, harvest).read();
}

}  // namespace accelbench::importers
