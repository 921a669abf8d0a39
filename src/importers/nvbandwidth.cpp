// nvbandwidth's text and JSON, which hold the same matrices.

#include <fmt/core.h>

#include <algorithm>

#include "core/letter_case.hpp"
#include "core/text.hpp"
#include "importers/harvest.hpp"
#include "results/json_view.hpp"

namespace accelbench::importers {
namespace {

/// A pair that was not measured is 0.
using Matrix = std::vector<std::vector<double>>;

struct Test {
  int64_t line = 1;
  std::string name;
  std::string description;
  Matrix matrix;
  bool waived = false;
  std::string error;
};

struct Session {
  std::string host;
  std::map<int, std::string> models;
  Fields libraries;
  std::vector<Test> tests;

  /// From "0: NVIDIA H200 (00000000:0c:00): (host)", whose last part is newer.
  void add_device(const std::string& text) {
    static const Pattern device("([0-9]{1,6}): ([^(]*[^ (])( \\([^)]*\\))?(: \\(([^)]*)\\))?");
    const auto match = device.find(text);
    if (!match) return;
    models[static_cast<int>(match.integer(1))] = match[2];
    if (!match[5].empty()) host = match[5];
  }
};

class Converter {
 public:
  Converter(const Session& session, Harvest& harvest) : session_(session), harvest_(harvest) {}

  void convert() {
    for (const Test& test : session_.tests) {
      if (test.name.starts_with("device_to_device") && !test.matrix.empty()) {
        add_pairs(test);
      } else {
        add_columns(test);
      }
      if (test.error.empty() && !test.waived) continue;
      Draft& draft = harvest_.drafts.emplace_back(draft_of(test, 0));
      draft.status = Status::unsupported;
      draft.reason = "nvbandwidth waived " + test.name;
      if (!test.error.empty()) draft.fail("nvbandwidth reported: " + test.error);
    }
  }

 private:
  Member device(int index) const {
    const auto model = session_.models.find(index);
    return {.host = session_.host,
            .device = index,
            .model = model != session_.models.end() ? model->second
                     : session_.models.empty()      ? ""
                                                    : session_.models.begin()->second};
  }

  Draft draft_of(const Test& test, int index) const {
    Draft draft{.tool = "nvbandwidth",
                .line = test.line,
                .benchmark = "nvbandwidth." + test.name,
                .self = device(index),
                .work = {{"byte_convention", "nvbandwidth: payload of the measured direction"}},
                .libraries = session_.libraries,
                .command = "nvbandwidth -t " + test.name};
    const std::string engine = test.name.ends_with("_sm") ? "kernel" : "copy";
    const std::string stem = test.name.substr(0, test.name.rfind('_'));
    const bool duplex = test.name == "host_to_device_bidirectional_memcpy_ce" ||
                        test.name == "device_to_host_bidirectional_memcpy_ce";
    if (stem == "device_to_device_memcpy_write") {
      draft.benchmark = "transfer.peer";
      draft.params = {{"mode", "standard"}, {"engine", engine}};
    } else if (duplex || stem == "host_to_device_memcpy" || stem == "device_to_host_memcpy") {
      draft.benchmark = duplex                     ? "transfer.duplex"
                        : stem.starts_with("host") ? "transfer.h2d"
                                                   : "transfer.d2h";
      draft.params = {
          {"devices", int64_t{1}}, {"memory", "pinned"}, {"mode", "standard"}, {"engine", engine}};
    }
    return draft;
  }

  static Figure figure_of(const Test& test, double value) {
    return test.description.find("(ns)") != std::string::npos ? cost("time", value, "ns")
                                                              : rate("bandwidth", value);
  }

  void add_columns(const Test& test) {
    for (size_t row = 0; row < test.matrix.size(); ++row) {
      for (size_t column = 0; column < test.matrix[row].size(); ++column) {
        if (test.matrix[row][column] <= 0) continue;
        Draft draft = draft_of(test, static_cast<int>(column));
        if (test.matrix.size() > 1) draft.params.set("row", static_cast<int64_t>(row));
        draft.self.figures = {figure_of(test, test.matrix[row][column])};
        if (draft.benchmark == "transfer.duplex") {
          add_direction(std::move(draft), test.name.starts_with("host") ? "h2d" : "d2h");
        } else {
          harvest_.drafts.push_back(std::move(draft));
        }
      }
    }
  }

  /// Each of the two tests times one direction under opposing load, and they share a record.
  void add_direction(Draft draft, const std::string& direction) {
    Figure& figure = draft.self.figures.front();
    figure.name = direction + "_bandwidth";
    const auto [other, is_first] = duplex_at_.try_emplace(
        fmt::format("{} {}", draft.self.device, draft.params.canonical()), harvest_.drafts.size());
    if (is_first) {
      harvest_.drafts.push_back(std::move(draft));
    } else {
      harvest_.drafts[other->second].self.figures.push_back(figure);
    }
  }

  /// Its arrows are no guide: in a write test the row sends, and in a read test it receives.
  void add_pairs(const Test& test) {
    const size_t count = test.matrix.front().size();
    Draft draft = draft_of(test, 0);
    draft.params.set("devices", static_cast<int64_t>(count));
    const bool reads = test.name.find("_read") != std::string::npos;
    // A test of both directions gives each, then their total, which is the one that is kept.
    const size_t first = test.matrix.size() - std::min(count, test.matrix.size());
    if (first > 0) draft.work.set("byte_convention", "nvbandwidth: payload of both directions");
    const bool is_time = !figure_of(test, 1).is_rate();
    double sum = 0;
    for (size_t row = first; row < test.matrix.size(); ++row) {
      for (size_t column = 0; column < test.matrix[row].size(); ++column) {
        const double value = test.matrix[row][column];
        const auto own = static_cast<int>(row - first);
        const auto other = static_cast<int>(column);
        if (value <= 0 || own == other) continue;
        draft.links.push_back({reads ? other : own, reads ? own : other, {figure_of(test, value)}});
        sum += is_time ? value : 1 / value;
      }
    }
    if (draft.links.empty()) return;
    // For bandwidth this is all the bytes over all the time, as in our own mode=standard.
    const double mean = sum / static_cast<double>(draft.links.size());
    draft.self.figures = {figure_of(test, is_time ? mean : 1 / mean)};
    harvest_.drafts.push_back(std::move(draft));
  }

  const Session& session_;
  Harvest& harvest_;
  std::map<std::string, size_t> duplex_at_;
};

/// A row is its index, then a figure with decimals or N/A for each of the heading's columns.
void add_row(const Log& log, const Line& line, size_t& columns, Test& test, Harvest& harvest) {
  const std::vector<std::string> words = words_of(line.text);
  if (words.front().find_first_not_of("0123456789") != std::string::npos) return;
  if (columns == 0) {
    columns = words.size();
    return;
  }
  static const Pattern figure("^([0-9]+\\.[0-9][0-9]+|N/A)$");
  std::vector<double> row;
  for (size_t i = 1; i < words.size() && figure.find(words[i]); ++i)
    row.push_back(number_from(words[i]).value_or(0));
  if (row.size() != columns || words.size() != columns + 1)
    return harvest.unreadable(log, line, fmt::format("expected a row of {} figures", columns));
  test.matrix.push_back(std::move(row));
}

}  // namespace

void harvest_nvbandwidth_text(const Log& log, Harvest& harvest) {
  static const Pattern running("^Running ([a-z]+_[a-z_]+)\\.$");
  std::vector<Session> sessions(1);
  size_t columns = 0;
  bool in_matrix = false;
  size_t unnamed_waivers = 0;
  for (const Line& line : log.lines) {
    const std::string& text = line.text;
    if (text.starts_with("nvbandwidth Version:") && !sessions.back().tests.empty())
      sessions.emplace_back();
    Session& session = sessions.back();
    Test* test = session.tests.empty() ? nullptr : &session.tests.back();
    const std::string value(trim(text.substr(std::min(text.find(':'), text.size() - 1) + 1)));
    if (text.starts_with("nvbandwidth Version:")) session.libraries.set("nvbandwidth", value);
    if (text.starts_with("Driver Version:")) session.libraries.set("NVIDIA driver", value);
    if (text.starts_with("Device ")) session.add_device(text);
    if (const auto match = text.starts_with("Running ") ? running.find(text) : Pattern::Match{}) {
      session.tests.push_back({.line = line.number, .name = match[1]});
      in_matrix = false;
    } else if (text.starts_with("Waived:") || text.starts_with("Waiving ")) {
      if (test != nullptr && test->matrix.empty() && text.starts_with("Waiving ")) {
        test->waived = true;
      } else {
        ++unnamed_waivers;
      }
    } else if (test == nullptr) {
      continue;
    } else if (line.has("GPU(column)")) {
      test->description = text;
      columns = 0;
      in_matrix = true;
    } else if (text.starts_with("SUM ") || text.starts_with("NOTE:")) {
      in_matrix = false;
    } else if (line.has("CUDA_ERROR") || text.starts_with("ERROR") ||
               line.has("Invalid value when")) {
      if (test->error.empty()) test->error = text;
    } else if (in_matrix) {
      add_row(log, line, columns, *test, harvest);
    }
  }
  for (const Session& session : sessions) {
    const Test* last = session.tests.empty() ? nullptr : &session.tests.back();
    if (last == nullptr || !last->matrix.empty() || last->waived || !last->error.empty() ||
        harvest.torn)
      continue;
    harvest.note(log, last->line, "the log ends before " + last->name + " has a result");
    harvest.torn = true;
  }
  const size_t before = harvest.drafts.size();
  for (const Session& session : sessions) Converter(session, harvest).convert();
  if (unnamed_waivers > 0 && harvest.drafts.size() > before)
    harvest.notes.push_back(
        fmt::format("{}: nvbandwidth waived {} tests", log.path, unnamed_waivers));
}

void harvest_nvbandwidth_json(const Log& log, Harvest& harvest) {
  const size_t key = log.contents.find("\"nvbandwidth\"");
  const size_t start = key == std::string::npos ? key : log.contents.rfind('{', key);
  if (start == std::string::npos || log.contents.find("\"schema\"") < key) return;
  // A launcher's chatter may surround the document.
  const std::string_view whole = log.contents;
  const size_t end = whole.rfind('}');
  results::JsonParser parser;
  const results::JsonView root =
      parser.parse(whole.substr(start, end == std::string::npos ? end : end + 1 - start), log.path,
                   1 + std::ranges::count(whole.substr(0, start), '\n'))["nvbandwidth"];

  Session session;
  if (root["version"].is_text()) session.libraries.set("nvbandwidth", root["version"].text());
  if (root["Driver Version"].is_text())
    session.libraries.set("NVIDIA driver", root["Driver Version"].text());
  for (const results::JsonView device : root["GPU Device list"].items())
    session.add_device(device.text());
  size_t place = 0;
  int64_t line = 1;
  for (const results::JsonView json : root["testcases"].items()) {
    const std::string status = json["status"].text();
    Test& test =
        session.tests.emplace_back(Test{.name = json["name"].text(),
                                        .description = json["bandwidth_description"].text(),
                                        .waived = same_letters(status, "Waived"),
                                        .error = json["error"].text()});
    const size_t next = std::min(whole.find('"' + test.name + '"', place), whole.size());
    line += std::ranges::count(whole.substr(place, next - place), '\n');
    place = next;
    test.line = line;
    if (test.name.empty() ||
        test.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
      log.refuse(1, json["name"].dump() + " is not the name of a test of nvbandwidth");
    if (test.error.empty() && !same_letters(status, "Passed") && !test.waived)
      test.error = "the test ended as '" + status + "'";
    for (const results::JsonView cells : json["bandwidth_matrix"].items()) {
      std::vector<double>& row = test.matrix.emplace_back();
      for (const results::JsonView cell : cells.items()) {
        const std::optional<double> value =
            cell.is_number() ? cell.number() : number_from(cell.view());
        if (!value && cell.view() != "N/A")
          log.refuse(test.line, fmt::format("{} has {} in its matrix", test.name, cell.dump()));
        row.push_back(value.value_or(0));
      }
    }
  }
  if (root["error"].is_text())
    session.tests.push_back({.name = "run", .error = root["error"].text()});
  Converter(session, harvest).convert();
}

}  // namespace accelbench::importers
