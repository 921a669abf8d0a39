#include "workers/protocol.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "os/environment.hpp"

namespace accelbench {
namespace {

template <typename Call>
bool with_address(Call call, const Descriptor& socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

std::string make_temporary_folder() {
  // A socket's path has about a hundred bytes.
  constexpr size_t kLongestParent = 60;
  for (const std::string& parent : {variable("TMPDIR"), std::string("/tmp")}) {
    std::string folder = parent + "/accelbench-XXXXXX";
    if (parent.starts_with('/') && parent.size() <= kLongestParent &&
        mkdtemp(folder.data()) != nullptr)
      return folder;
  }
  throw UsageError("cannot make a temporary folder for the ranks: " + last_system_error());
}

}  // namespace

void json_fields(JsonFields& field, WorkerRequest& request) {
  field("backend", request.backend);
  field("simulated_devices", request.simulated_devices);
  field("device_list", request.device_list);
  field("libtpu", request.libtpu);
  field.required("jobs", request.jobs);
  field("placement", request.placement);
  field("heartbeat_folder", request.heartbeat_folder);
  field("reopens_devices", request.reopens_devices);
}

void json_fields(JsonFields& field, ProcessId& process) {
  field("space", process.space);
  field("number", process.number);
}

void json_fields(JsonFields& field, WorkerReply& reply) {
  field("phase", reply.phase);
  field.required("results", reply.results);
  field("inventory", reply.inventory);
  field("placement", reply.placement);
  field("processes", reply.processes);
  field("problem", reply.problem);
}

Channel Channel::connect_to(const std::string& path) {
  Descriptor connected(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!with_address(connect, connected, path))
    throw UsageError("cannot reach the supervisor at " + path + ": " + last_system_error());
  return Channel(std::move(connected));
}

void Channel::receive() {
  std::array<char, 65536> block{};
  const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
  if (count > 0) {
    received_.append(block.data(), static_cast<size_t>(count));
  } else if (count == 0 || errno != EINTR) {
    socket_ = Descriptor();
  }
}

std::optional<std::string> Channel::take_line() {
  const size_t end = received_.find('\n', searched_);
  searched_ = end == std::string::npos ? received_.size() : 0;
  if (end == std::string::npos) return std::nullopt;
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

Listener::Listener()
    : folder_(make_temporary_folder()),
      socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  if (with_address(bind, socket_, path()) && listen(socket_.get(), 1) == 0) return;
  const std::string cause = last_system_error();
  rmdir(folder_.c_str());
  throw UsageError("cannot make a socket for the ranks: " + cause);
}

Listener::~Listener() {
  std::error_code left_behind;
  std::filesystem::remove_all(folder_, left_behind);
}

Channel Listener::accept() const {
  return Channel(Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
}

}  // namespace accelbench
