#pragma once

#include "os/files.hpp"
#include "os/process.hpp"
#include "plan/placement.hpp"
#include "plan/plan.hpp"
#include "workers/recording.hpp"

// What a supervisor and its workers say to each other. Of several ranks only rank 0 talks to the
// supervisor, and it passes each request on over MPI.
namespace accelbench {

/// The hidden command that starts a worker. A rank's argument is its supervisor's socket.
constexpr const char* kWorkerCommand = "worker";

/// A cold driver on a full node can take a minute to start.
constexpr double kStartSeconds = 180;
/// The phase that a worker is in until it announces one.
constexpr const char* kStarting = "starting";

/// The first has no jobs, and has the workers load their back end.
struct WorkerRequest {
  std::string backend;
  /// For a lone worker.
  int simulated_devices = 1;
  /// For ranks, as `--devices` gives it.
  std::string device_list;
  /// The supervisor's values of `kLibtpuVariables`, which a launcher's ranks do not inherit.
  Fields libtpu;

  /// One that all ranks run together, or several that are each for one rank.
  std::vector<Job> jobs;
  /// Has a lone worker run a job for these ranks, each on a thread.
  std::optional<Placement> placement;
  std::string heartbeat_folder;
  bool reopens_devices = false;
};

/// A request gets any number that announce a phase, and then one that does not.
struct WorkerReply {
  std::string phase;
  std::vector<JobResult> results;

  /// From a lone worker that has started.
  std::optional<Inventory> inventory;
  // From ranks that have started. If they have no placement, the problem says why.
  std::optional<Placement> placement;
  std::vector<ProcessId> processes;
  std::string problem;
};

// Each travels as one line of JSON.
void json_fields(JsonFields& field, WorkerRequest& request);
void json_fields(JsonFields& field, WorkerReply& reply);
void json_fields(JsonFields& field, ProcessId& process);

/// Lines over a socket. It is not standard output, where a library may print.
class Channel {
 public:
  explicit Channel(Descriptor socket = Descriptor()) : socket_(std::move(socket)) {}
  /// Throws UsageError.
  static Channel connect_to(const std::string& path);

  /// False once the other end has closed it.
  bool is_open() const { return socket_.is_open(); }
  int descriptor() const { return socket_.get(); }

  /// A failure shows in the next `receive`.
  void send(const std::string& line) const { write_all(socket_.get(), line + "\n"); }
  /// Waits for more bytes.
  void receive();
  /// Nothing unless a whole line has been received.
  std::optional<std::string> take_line();

 private:
  Descriptor socket_;
  std::string received_;
  size_t searched_ = 0;
};

/// A Unix socket that listens in a new folder of this user's own. The folder, with whatever else is
/// put in it, goes with this object. It is how a rank finds its supervisor, since launchers pass no
/// descriptor on.
class Listener {
 public:
  /// Throws UsageError.
  Listener();
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  const std::string& folder() const { return folder_; }
  std::string path() const { return folder_ + "/socket"; }
  /// Not open if nothing has connected yet.
  Channel accept() const;

 private:
  std::string folder_;
  Descriptor socket_;
};

}  // namespace accelbench
