#include "backends/pjrt/client.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>
#include <span>

#include "backends/pjrt/key_value_store.hpp"
#include "backends/pjrt/program.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"

namespace accelbench::pjrt {
namespace {

// The newest function that is called came with this version.
constexpr int kOldestMinor = 67;
constexpr size_t kShortestTable = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Client_DmaUnmap);
constexpr size_t kEndOfVersion = PJRT_STRUCT_SIZE(PJRT_Api, pjrt_api_version);
constexpr size_t kLongestMessage = 400;

const PJRT_Api* load_table(const std::string& file) {
  // XLA reads this as it loads, and would otherwise log each step of its compiler.
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*replace=*/0);
  auto* get_table = SharedLibrary(file).find<const PJRT_Api*()>("GetPjrtApi");
  if (get_table == nullptr)
    throw Unsupported(file + " is not a PJRT plug-in: it has no GetPjrtApi");
  const PJRT_Api* table = get_table();
  if (table == nullptr || table->struct_size < kEndOfVersion)
    throw Unsupported(file + " is not a PJRT plug-in: it gives no table of functions");

  const PJRT_Api_Version& version = table->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinor) {
    throw Unsupported(
        fmt::format("{} has PJRT API {}.{}, and this build needs {}.{} or a later {}.x", file,
                    version.major_version, version.minor_version, PJRT_API_MAJOR, kOldestMinor,
                    PJRT_API_MAJOR));
  }
  if (table->struct_size < kShortestTable) {
    throw Unsupported(fmt::format("{} has a table of {} bytes, and its API version needs {}", file,
                                  table->struct_size, kShortestTable));
  }
  if (!table->PJRT_Error_Message || !table->PJRT_Error_GetCode || !table->PJRT_Error_Destroy)
    throw Unsupported(file + " lacks the functions that report errors");
  return table;
}

/// What an event's callback needs; the callback deletes it.
struct Waiter {
  Api api;
  const char* what;
  std::function<void()> finish;
  std::promise<double> ended_at;

  static void on_ready(PJRT_Error* error, void* pointer) {
    const std::unique_ptr<Waiter> self(static_cast<Waiter*>(pointer));
    if (error != nullptr)
      return self->ended_at.set_exception(self->api.exception_for(self->what, error));
    if (self->finish) self->finish();
    self->ended_at.set_value(host_seconds());
  }
};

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

PJRT_NamedValue option_named(std::string_view name, PJRT_NamedValue_Type type) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = type,
          .value_size = 1};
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

Api::Api(const std::string& file) : table_(load_table(file)) {
  ACCELBENCH_PJRT(*this, PJRT_Plugin_Initialize);
}

std::string Api::version() const {
  return fmt::format("{}.{}", table_->pjrt_api_version.major_version,
                     table_->pjrt_api_version.minor_version);
}

std::string Api::path() const {
  return library_path_of(reinterpret_cast<const void*>(table_->PJRT_Error_Message));
}

std::exception_ptr Api::exception_for(const char* what, PJRT_Error* error) const {
  PJRT_Error_Message_Args said{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  table_->PJRT_Error_Message(&said);
  PJRT_Error_GetCode_Args kind{.struct_size = PJRT_Error_GetCode_Args_STRUCT_SIZE, .error = error};
  discard(table_->PJRT_Error_GetCode(&kind));
  // A compiler's message may go on to quote the whole program.
  const std::string_view start(said.message, std::min(said.message_size, kLongestMessage));
  const std::string message = fmt::format("{}: {}", what, join(split(trim(start), '\n'), " "));
  discard(error);

  if (kind.code == PJRT_Error_Code_RESOURCE_EXHAUSTED)
    return std::make_exception_ptr(DoesNotFit(message));
  if (kind.code == PJRT_Error_Code_UNIMPLEMENTED)
    return std::make_exception_ptr(Unsupported(message));
  return communicates_ ? std::make_exception_ptr(CommunicationError(message))
                       : std::make_exception_ptr(DeviceError(message));
}

void Api::refuse_absent(const char* name) {
  throw Unsupported(fmt::format("the PJRT plug-in lacks {}", name));
}

void Api::discard(PJRT_Error* error) const {
  PJRT_Error_Destroy_Args args{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  if (error != nullptr) table_->PJRT_Error_Destroy(&args);
}

Completion::Completion(const Api& api, const char* what, PJRT_Event* event,
                       std::function<void()> finish)
    : api_(api), event_(event) {
  auto* waiter = new Waiter{api, what, std::move(finish)};
  ended_at_ = waiter->ended_at.get_future();
  try {
    ACCELBENCH_PJRT(api, PJRT_Event_OnReady, .event = event, .callback = Waiter::on_ready,
                    .user_arg = waiter);
  } catch (const std::exception&) {
    waiter->ended_at.set_exception(std::current_exception());
    delete waiter;
  }
}

Completion::Completion(const Api& api, const std::exception_ptr& failure) : api_(api) {
  std::promise<double> never;
  never.set_exception(failure);
  ended_at_ = never.get_future();
}

Completion::~Completion() {
  ended_at_.wait();
  if (event_ != nullptr) ACCELBENCH_PJRT_RELEASE(api_, PJRT_Event_Destroy, .event = event_);
}

void wait_for(const Completions& work) {
  for (const auto& part : work) part->wait();
}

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

Client::Client(const Api& api) : api_(api) { create({}); }

Client::Client(const Api& api, Exchange& ranks, int index)
    : api_(api), store_(std::make_unique<KeyValueStore>(ranks.subset(0))) {
  const int64_t visible = index;
  std::vector options{option_named("node_id", PJRT_NamedValue_kInt64),
                      option_named("num_nodes", PJRT_NamedValue_kInt64),
                      option_named("visible_devices", PJRT_NamedValue_kInt64List)};
  options[0].int64_value = ranks.rank();
  options[1].int64_value = ranks.size();
  options[2].int64_array_value = &visible;
  std::vector<int> everyone(ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  store_->serve_while(everyone, [&] { create(options); });
}

void Client::create(std::vector<PJRT_NamedValue> options) {
  // XLA's CUDA plug-in would take three quarters of every card at once, and never more. Others
  // refuse these options.
  if (is_cuda_plugin(api_)) {
    options.emplace_back(option_named("preallocate", PJRT_NamedValue_kBool)).bool_value = false;
    options.emplace_back(option_named("memory_fraction", PJRT_NamedValue_kFloat)).float_value =
        0.94F;
  }
  PJRT_Client_Create_Args args{.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE,
                               .create_options = options.data(),
                               .num_options = options.size()};
  if (store_) store_->offer_to(args);
  handle_ = api_.call("PJRT_Client_Create", &PJRT_Api::PJRT_Client_Create, args).client;
  programs_ = std::make_unique<Programs>();
  const auto named = ACCELBENCH_PJRT(api_, PJRT_Client_PlatformName, .client = handle_);
  platform_.assign(named.platform_name, named.platform_name_size);
}

Client::~Client() {
  programs_.reset();
  ACCELBENCH_PJRT_RELEASE(api_, PJRT_Client_Destroy, .client = handle_);
}

bool Client::reaches_other_processes() const {
  return ACCELBENCH_PJRT(api_, PJRT_Client_Devices, .client = handle_).num_devices >
         targets().size();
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
