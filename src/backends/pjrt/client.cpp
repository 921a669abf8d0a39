#include "backends/pjrt/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <span>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace accelbench::pjrt {
namespace {

// PJRT does not give a cache's size, so inputs rotate past the largest in a GPU, the MI300X's.
constexpr int64_t kAssumedCache = 256 * kMiB;

class DmaMapping final : public Pin {
 public:
  DmaMapping(std::shared_ptr<const Client> client, std::byte* memory, int64_t bytes)
      : client_(std::move(client)), memory_(memory) {
    ACCELBENCH_PJRT(client_->api(), PJRT_Client_DmaMap, .client = client_->handle(), .data = memory,
                    .size = static_cast<size_t>(round_up<int64_t>(bytes, sysconf(_SC_PAGESIZE))));
  }
  ~DmaMapping() override {
    ACCELBENCH_PJRT_RELEASE(client_->api(), PJRT_Client_DmaUnmap, .client = client_->handle(),
                            .data = memory_);
  }

 private:
  std::shared_ptr<const Client> client_;
  std::byte* memory_;
};

bool is_cuda_plugin(const Api& api) {
  const auto listed = ACCELBENCH_PJRT(api, PJRT_Plugin_Attributes);
  return std::ranges::any_of(std::span(listed.attributes, listed.num_attributes),
                             [](const PJRT_NamedValue& each) {
                               return std::string_view(each.name, each.name_size) == "cuda_version";
                             });
}

PJRT_DeviceDescription* description_of(const Api& api, PJRT_Device* device) {
  return ACCELBENCH_PJRT(api, PJRT_Device_GetDescription, .device = device).device_description;
}

/// These statistics are optional, and so is the limit among them.
std::optional<PJRT_Device_MemoryStats_Args> memory_of(const Target& target) {
  try {
    const auto stats =
        ACCELBENCH_PJRT(target.api(), PJRT_Device_MemoryStats, .device = target.device);
    return stats.bytes_limit_is_set ? std::optional(stats) : std::nullopt;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace

const Api& Target::api() const { return client->api(); }

int64_t Target::free_memory() const {
  const auto memory = memory_of(*this);
  return memory ? memory->bytes_limit - memory->bytes_in_use : std::numeric_limits<int64_t>::max();
}

DeviceInfo Target::describe(int index) const {
  const auto kind = ACCELBENCH_PJRT(api(), PJRT_DeviceDescription_Kind,
                                    .device_description = description_of(api(), device));
  const auto memory = memory_of(*this);
  // A TPU has no cache before its memory: programs manage its on-chip memory themselves.
  const bool has_cache = !client->is_tpu();
  return {.index = index,
          .name = {kind.device_kind, kind.device_kind_size},
          .memory_bytes = memory ? memory->bytes_limit : 0,
          .cache_bytes = has_cache ? kAssumedCache : 0,
          .details = {{"platform", client->platform()},
                      {"id", int64_t{id}},
                      {"timer", "host clock"},
                      {"cache_size_assumed", has_cache}}};
}

Client::Client(const Api& api) : api_(api) {
  // XLA's CUDA plug-in would take three quarters of every card at once. Others refuse the option.
  constexpr std::string_view kPreallocate = "preallocate";
  PJRT_NamedValue option{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                         .name = kPreallocate.data(),
                         .name_size = kPreallocate.size(),
                         .type = PJRT_NamedValue_kBool};
  option.bool_value = false;
  option.value_size = 1;
  handle_ = ACCELBENCH_PJRT(api, PJRT_Client_Create, .create_options = &option,
                            .num_options = is_cuda_plugin(api) ? 1U : 0U)
                .client;
}

Client::~Client() { ACCELBENCH_PJRT_RELEASE(api_, PJRT_Client_Destroy, .client = handle_); }

std::string Client::platform() const {
  const auto named = ACCELBENCH_PJRT(api_, PJRT_Client_PlatformName, .client = handle_);
  return {named.platform_name, named.platform_name_size};
}

std::vector<LibraryInfo> Client::libraries() const {
  const auto told = ACCELBENCH_PJRT(api_, PJRT_Client_PlatformVersion, .client = handle_);
  const std::string_view version(told.platform_version, told.platform_version_size);
  return {{.name = "PJRT API", .version = api_.version(), .path = api_.path()},
          {.name = "PJRT " + platform(),
           .version = join(split(trim(version), '\n'), ", "),
           .path = api_.path()}};
}

std::vector<Target> Client::targets() const {
  const auto listed = ACCELBENCH_PJRT(api_, PJRT_Client_AddressableDevices, .client = handle_);
  std::vector<Target> targets;
  for (PJRT_Device* device :
       std::span(listed.addressable_devices, listed.num_addressable_devices)) {
    const auto numbered = ACCELBENCH_PJRT(api_, PJRT_DeviceDescription_Id,
                                          .device_description = description_of(api_, device));
    targets.push_back({shared_from_this(), device, numbered.id});
  }
  return targets;
}

std::unique_ptr<Pin> Client::pin(std::byte* memory, int64_t bytes) const {
  return std::make_unique<DmaMapping>(shared_from_this(), memory, bytes);
}

}  // namespace accelbench::pjrt
