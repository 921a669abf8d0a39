#include "importers/stop.hpp"

namespace accelbench::importers {
namespace {

using Weight = Stop::Weight;
using enum FailureKind;

struct Signs {
  Weight weight;
  std::optional<FailureKind> failure;
  std::vector<std::string_view> words;
};

/// The first that fits applies, since "CUDA error: out of memory" has two.
const std::vector<Signs>& known_signs() {
  static const std::vector<Signs> signs{
      {Weight::own_card,
       failed_call,
       {"uncorrectable ECC", "ECC_UNCORRECTABLE", "ECCUncorrectable", "GPU is lost",
        "fallen off the bus"}},
      {Weight::misuse,
       std::nullopt,
       {"out of memory", "Out Of Memory", "OutOfMemory", "OUT_OF_MEMORY", "oom-kill", "oom_kill",
        "invalid usage", "invalid argument", "invalid device", "ncclInvalid", "no kernel image",
        "driver version is insufficient", "device-side assert", "busy or unavailable",
        "not supported on this", "operation not supported"}},
      {Weight::ordinary, std::nullopt, {"CANCELLED AT", "KeyboardInterrupt"}},
      {Weight::ordinary,
       hang,
       {"collective operation timeout", "watchdog got stuck", "Test timeout", "DeepEP timeout",
        "CPU recv timeout"}},
      {Weight::ordinary,
       communication,
       {"NCCL failure", "NCCL error", "ncclRemoteError", "ncclSystemError", "DistBackendError"}},
      {Weight::ordinary,
       failed_call,
       {"CUDA failure", "HIP failure", "CUDA error", "HIP error", "[CUDA_ERROR_", "[cudaError",
        "illegal memory access", "Memory access fault"}},
      {Weight::ordinary,
       crash,
       {"Segmentation fault", "SIGSEGV", "Bus error", "SIGBUS", "signal 11 "}},
      {Weight::echo, crash, {"core dumped", "SIGABRT", "signal 6 "}},
      {Weight::echo,
       std::nullopt,
       {"Test failure", "srun: error", "exited on signal", "failed (exitcode", "ChildFailedError",
        "ProcessRaisedException", "ProcessExitedException", "SignalException", "Terminated",
        "Killed"}}};
  return signs;
}

}  // namespace

Stop Stop::at(const Line& line, std::optional<FailureKind> failure, Weight weight) {
  constexpr size_t kLongestQuote = 400;
  return {weight, failure, line.number, line.time, line.rank, line.text.substr(0, kLongestQuote)};
}

std::optional<Stop> stop_in(const Line& line) {
  static const Pattern exception("Error", "^[A-Za-z_][A-Za-z_.]*[a-zS]Error(: |:?$)");
  // Debug messages report what NCCL tried and got over, and "+ " is the shell's echo of a command.
  if (line.has("NCCL INFO") || line.text.starts_with("+ ")) return std::nullopt;
  for (const Signs& signs : known_signs()) {
    for (const std::string_view word : signs.words) {
      if (line.has(word)) return Stop::at(line, signs.failure, signs.weight);
    }
  }
  if (exception.find(line.text)) return Stop::at(line, std::nullopt);
  return std::nullopt;
}

void keep_cause(std::optional<Stop>& cause, const Stop& stop) {
  const bool says_more = cause && cause->weight == Weight::echo && !cause->failure && stop.failure;
  if (!cause || stop.weight > cause->weight || says_more) cause = stop;
}

}  // namespace accelbench::importers
