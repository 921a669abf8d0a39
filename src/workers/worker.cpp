#include "workers/worker.hpp"

#include <array>
#include <cstdlib>

#include "core/error.hpp"
#include "host/description.hpp"
#include "host/topology.hpp"
#include "os/clock.hpp"
#include "workers/heartbeat.hpp"
#include "workers/job_runner.hpp"

namespace accelbench {
namespace {

// Between cases the supervisor only writes a record, or plans the run.
constexpr double kIdleSeconds = 600;
// How long a rank that has thrown waits for the others to do the same, or to finish.
constexpr double kGraceAfterError = 2;
constexpr double kGraceAfterUnsupported = 15;

Heartbeat::State state_after(ranks::Thrown::Kind kind) {
  using Kind = ranks::Thrown::Kind;
  using State = Heartbeat::State;
  if (kind == Kind::device) return State::failed;
  if (kind == Kind::environment) return State::hindered;
  if (kind == Kind::communication) return State::cut_off;
  return kind == Kind::other ? State::gave_up : State::unsupported;
}

/// What each rank tells rank 0 as it starts.
struct Introduction {
  HostReport seen;
  ProcessId process;
};

void json_fields(JsonFields& field, Introduction& rank) {
  field.required("seen", rank.seen);
  field.required("process", rank.process);
}

/// A lone worker is a group of one. Its watchdog never starts, since its exit status tells all.
class Worker {
 public:
  Worker(const std::optional<ranks::Launcher>& launcher, const std::string& socket_path) {
    std::signal(SIGPIPE, SIG_IGN);
    if (launcher) {
      join(*launcher, socket_path);
    } else {
      supervisor_ = Channel(Descriptor(Process::kSocket));
      world_ = std::make_unique<ranks::Group>();
    }
    control_ = world_->split(0);
  }

  void serve() try {
    for (std::string line; !(line = next_request()).empty();) {
      const auto request = from_json<WorkerRequest>(line, "the supervisor's message");
      if (request.placement) {
        runner_->run_on_threads(request.jobs.front(), *request.placement,
                                [&](JobResult result) { send({.results = {std::move(result)}}); });
      } else {
        send(request.jobs.empty() ? start(request) : run_jobs(request));
      }
    }
    if (is_alone() && !runner_)
      throw UsageError("'worker' is for accelbench's own use; see 'accelbench run --help'");
    watchdog_.begin("leaving", 0, kStartSeconds, "");
  } catch (const CommunicationError& error) {
    // A launcher that saw this rank leave would kill rank 0 before the record was written.
    watchdog_.give_up_after(0, Heartbeat::State::cut_off, error.what());
    std::this_thread::sleep_for(std::chrono::seconds(Watchdog::kLingerSeconds));
    std::_Exit(static_cast<int>(ExitCode::failed));
  }

 private:
  bool is_alone() const { return world_->size() == 1; }

  void join(const ranks::Launcher& launcher, const std::string& socket_path) {
    const auto state = std::make_shared<ranks::ProcessState>();
    watchdog_.start(launcher.rank, state);
    if (launcher.rank == 0) supervisor_ = Channel::connect_to(socket_path);
    watchdog_.begin(kStarting, kStartSeconds, Watchdog::kLingerSeconds, "");
    try {
      world_ = ranks::join(launcher, host::name(), state);
    } catch (const UsageError& error) {
      send({.problem = error.what()});
      throw;
    }
    Watchdog::catch_crashes();
  }

  void send(const WorkerReply& reply) const {
    if (supervisor_.is_open()) supervisor_.send(to_json(reply));
  }

  /// Empty once the supervisor has closed its socket.
  std::string next_request() {
    watchdog_.begin("between cases", 1, kIdleSeconds, heartbeat_folder_);
    std::optional<std::string> line;
    while (!(line = supervisor_.take_line()) && supervisor_.is_open()) supervisor_.receive();
    control_->idle_barrier();
    return control_->broadcast_text(line.value_or(""), 0);
  }

  /// By rank; empty except on rank 0.
  template <typename Message>
  std::vector<Message> gather(const Message& own) {
    std::vector<Message> all;
    for (const std::string& text : control_->gather_text(to_json(own), 0))
      all.push_back(from_json<Message>(text, "a rank's message"));
    return all;
  }

  const Inventory& load_backend(const std::string& backend, int simulated_devices) {
    const auto announce = [this](const char* phase) {
      watchdog_.enter_phase(phase);
      send({.phase = phase});
    };
    return runner_.emplace(backend, simulated_devices, announce).inventory();
  }

  /// Ranks that may use the same CPUs share them out.
  void limit_threads() {
    const std::vector<int>& cpus = host::Topology::of_this_host().everything().cpus;
    const std::array<int, 2> own{world_->node_of(world_->rank()), cpus.front()};
    const int64_t rivals = std::ranges::count(control_->values_of_all(own), own);
    setenv("OMP_NUM_THREADS",
           std::to_string(std::max<int64_t>(std::ssize(cpus) / rivals, 1)).c_str(),
           /*replace=*/0);
  }

  WorkerReply start(const WorkerRequest& request) {
    if (is_alone()) return {.inventory = load_backend(request.backend, request.simulated_devices)};
    watchdog_.begin(kStarting, kStartSeconds, Watchdog::kLingerSeconds, "");
    for (const auto& [name, value] : request.libtpu)
      setenv(name.c_str(), to_text(value).c_str(), /*replace=*/0);
    const DeviceList devices(request.device_list);
    HostReport seen = HostReport::of_this_host({});
    limit_threads();
    seen.inventory = load_backend(
        request.backend, devices.simulated_count(static_cast<int>(world_->ranks_on_node().size())));
    seen.inventory.libraries.push_back(world_->library());

    WorkerReply reply;
    std::vector<HostReport> seen_by_rank;
    for (const Introduction& each : gather(Introduction{seen, ProcessId::of_this_process()})) {
      seen_by_rank.push_back(each.seen);
      reply.processes.push_back(each.process);
    }
    try {
      reply.placement = Placement::assemble(seen_by_rank, devices);
    } catch (const UsageError& error) {
      reply = {.problem = error.what()};
    }
    reply = from_json<WorkerReply>(control_->broadcast_text(to_json(reply), 0), "rank 0's message");
    if (reply.placement) {
      placement_ = *reply.placement;
      world_->set_places(placement_.places);
      runner_->take_place(placement_, *world_);
    }
    return reply;
  }

  WorkerReply run_jobs(const WorkerRequest& request) {
    const Job& first = request.jobs.front();
    heartbeat_folder_ = request.heartbeat_folder;
    watchdog_.begin(kStarting, first.timeout, Watchdog::kLingerSeconds, heartbeat_folder_);
    if (request.reopens_devices) runner_->close_devices();
    if (is_alone()) {
      // A sanitizer would turn the signal into an exit status.
      if (first.injection.kind == Injection::Kind::crash) std::signal(SIGSEGV, SIG_DFL);
      return {.results = {result_of(first, runner_->inventory(), runner_->run(first))}};
    }
    // Hosts' clocks differ, so a trace goes by rank 0's, to within a barrier.
    control_->barrier();
    const double now = host_seconds();
    const double now_on_first = control_->values_of_all(now).front();
    clock_offset_ = world_->node_of(world_->rank()) == 0 ? 0 : now_on_first - now;
    return first.kind == Job::Kind::together ? run_together(first) : run_own(request.jobs);
  }

  Share run_as_rank(const Job& job, ranks::Group* group) {
    Share share = runner_->run(job, group);
    for (Span& span : share.spans) {
      span.rank = world_->rank();
      span.start += clock_offset_;
      span.end += clock_offset_;
    }
    return share;
  }

  WorkerReply run_together(const Job& job) {
    Share share = run_as_rank(job, world_.get());
    if (share.thrown) {
      // The others may be in a collective that will now never end.
      const Heartbeat::State state = state_after(share.thrown->kind);
      watchdog_.give_up_after(
          state == Heartbeat::State::unsupported ? kGraceAfterUnsupported : kGraceAfterError, state,
          share.thrown->reason);
    }
    control_->idle_barrier();
    world_->process().lent.clear();
    const std::vector<Contribution> contributions = gather(contribution_of(share));
    if (contributions.empty()) return {};
    return {.results = {result_of(job, placement_, std::move(share), contributions)}};
  }

  WorkerReply run_own(const std::vector<Job>& jobs) {
    WorkerReply own;
    if (const auto job = std::ranges::find(jobs, world_->rank(), &Job::rank); job != jobs.end())
      own.results.push_back(result_of(*job, runner_->inventory(), run_as_rank(*job, nullptr)));
    watchdog_.enter_phase("between cases");
    control_->idle_barrier();
    WorkerReply reply;
    for (WorkerReply& each : gather(own))
      std::ranges::move(each.results, std::back_inserter(reply.results));
    return reply;
  }

  Watchdog watchdog_;
  /// Closed on every rank but the first.
  Channel supervisor_;
  std::unique_ptr<ranks::Group> world_;
  /// The same ranks, for messages that must not be mistaken for a benchmark's.
  std::unique_ptr<ranks::Group> control_;
  std::optional<JobRunner> runner_;
  Placement placement_;
  std::string heartbeat_folder_;
  double clock_offset_ = 0;
};

}  // namespace

int serve_as_worker(const std::optional<ranks::Launcher>& launcher,
                    const std::string& socket_path) {
  Worker(launcher, socket_path).serve();
  return 0;
}

}  // namespace accelbench
