#include "device/backend.hpp"

#include <fmt/core.h>

#include "backends/pjrt/buffer.hpp"
#include "backends/pjrt/kernels.hpp"
#include "backends/pjrt/stream.hpp"
#include "core/error.hpp"
#include "core/units.hpp"
#include "device/communicator.hpp"
#include "device/loader.hpp"
#include "os/machine.hpp"

namespace accelbench::pjrt {
namespace {

constexpr const char* kNoSharing = "the pjrt back end shares no memory between processes";

/// A detail of a device whose `pin` leaves memory as it is: the reason.
constexpr const char* kNoPinning = "no_pinned_memory";

class PjrtDevice final : public Device, graph::Compiler {
 public:
  PjrtDevice(Target target, DeviceInfo info) : target_(std::move(target)), info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() override { return target_.free_memory(); }

  /// Memory is taken only as the buffer is written, so this refuses what could never fit.
  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    if (bytes > free_memory()) {
      throw DoesNotFit(fmt::format("cannot allocate {} on device {}",
                                   format_capacity(static_cast<double>(bytes)), info_.index));
    }
    return std::make_unique<PjrtBuffer>(target_, bytes);
  }
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) override {
    return info_.details.find(kNoPinning) != nullptr ? std::make_unique<Pin>()
                                                     : target_.client->pin(memory, bytes);
  }
  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<PjrtStream>(target_.api());
  }
  std::unique_ptr<Event> create_event() override { return make_event(); }

  void connect(Device& /*peer*/) override {
    throw Unsupported("the pjrt back end has no copies between devices");
  }
  std::unique_ptr<Communicator> create_communicator(Exchange& ranks, double /*deadline*/) override {
    return communicator_for(target_, ranks);
  }
  std::string export_buffer(Buffer& /*buffer*/) override { throw Unsupported(kNoSharing); }
  std::unique_ptr<Buffer> open_buffer(const std::string& /*exported*/) override {
    throw Unsupported(kNoSharing);
  }
  std::shared_ptr<Sensors> sensors() override { throw Unsupported("PJRT gives no sensors"); }
  graph::Compiler* compiler() override { return this; }

 private:
  graph::Fusion find_fusion(const graph::Graph& /*graph*/, graph::Range /*nodes*/) const override {
    return {};
  }
  std::unique_ptr<graph::Executable> compile(const graph::Graph& graph,
                                             graph::CollectiveStream* collectives) override {
    return compile_whole(*this, target_, graph, collectives);
  }
  std::unique_ptr<Kernel> plan(const ops::Op& op) override { return kernel_for(target_, op); }

  Target target_;
  DeviceInfo info_;
};

class PjrtBackend final : public Backend {
 public:
  explicit PjrtBackend(const std::string& file)
      : client_(std::make_shared<Client>(Api(file))), targets_(client_->targets()) {
    if (targets_.empty()) throw Unsupported(file + " finds no device");
    for (const Target& target : targets_)
      devices_.push_back(target.describe(static_cast<int>(devices_.size())));
    try {
      const Pages page(1, PageSize::ordinary);
      client_->pin(page.data(), page.bytes());
    } catch (const std::runtime_error& problem) {
      for (DeviceInfo& device : devices_) device.details.set(kNoPinning, problem.what());
    }
  }

  /// A TPU's client finds the rest of its slice by itself, and a CPU's can have no others.
  void join(Exchange& ranks, int index) override {
    if (client_->is_gpu())
      targets_.at(index) = std::make_shared<Client>(client_->api(), ranks, index)->targets().at(0);
  }

  const std::vector<DeviceInfo>& devices() const override { return devices_; }
  std::unique_ptr<Device> open(int index) override {
    return std::make_unique<PjrtDevice>(targets_.at(index), devices_.at(index));
  }
  std::vector<LibraryInfo> libraries() override { return client_->libraries(); }
  std::unique_ptr<Tracer> start_tracing() override {
    throw Unsupported("the pjrt back end does not read a plug-in's profiler");
  }

 private:
  std::shared_ptr<Client> client_;
  std::vector<Target> targets_;
  std::vector<DeviceInfo> devices_;
};

}  // namespace
}  // namespace accelbench::pjrt

const char* accelbench_plugin_version() { return ACCELBENCH_VERSION; }

accelbench::Backend* accelbench_create_backend(const accelbench::BackendOptions& /*options*/) {
  try {
    return new accelbench::pjrt::PjrtBackend(accelbench::find_pjrt_plugin());
  } catch (const accelbench::DeviceError& error) {
    throw accelbench::Unsupported(error.what());
  }
}
