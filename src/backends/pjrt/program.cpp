#include "backends/pjrt/program.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "backends/pjrt/disk_cache.hpp"
#include "core/error.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"

namespace accelbench::pjrt {
namespace {

// The API takes its options as a protocol buffer, of which these few fields need no library.

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string nested_field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

/// XLA's CompileOptionsProto, for a replica on each device.
std::string compile_options(const std::vector<int>& devices) {
  enum { kBuildOptions = 3 };
  enum { kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kAssignment = 9 };
  enum { kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3 };
  enum { kDeviceIds = 1 };
  constexpr int64_t kFromAssignment = -1;

  std::string ids;
  for (const int id : devices) ids += varint(id);
  const int64_t replicas = std::ssize(devices);
  const std::string assignment = integer_field(kReplicaCount, replicas) +
                                 integer_field(kComputationCount, 1) +
                                 nested_field(kComputationDevices, nested_field(kDeviceIds, ids));
  return nested_field(kBuildOptions, integer_field(kDeviceOrdinal, kFromAssignment) +
                                         integer_field(kReplicas, replicas) +
                                         integer_field(kPartitions, 1) +
                                         nested_field(kAssignment, assignment));
}

/// Everything but a module and its options that decides what the compiler makes of them.
std::string compiler_of(const Target& target) {
  const std::string file = target.api().path();
  std::error_code unreadable;
  std::string facts =
      fmt::format("{}\n{}\n{}\n{}\n", target.describe(0).name, file,
                  std::filesystem::file_size(file, unreadable),
                  std::filesystem::last_write_time(file, unreadable).time_since_epoch().count());
  for (const LibraryInfo& library : target.client->libraries()) facts += library.version + "\n";
  for (const char* name : {"XLA_FLAGS", "LIBTPU_INIT_ARGS"}) facts += variable(name) + "\n";
  // The CPU plug-in compiles for this very processor.
  static const std::string processor =
      system_entry("/proc/cpuinfo", "flags") + system_entry("/proc/cpuinfo", "Features");
  return facts + processor + "\n";
}

PJRT_LoadedExecutable* compile(const Target& target, std::string text, const std::string& options) {
  constexpr std::string_view kFormat = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = text.data(),
                             .code_size = text.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  return ACCELBENCH_PJRT(target.api(), PJRT_Client_Compile, .client = target.client->handle(),
                         .program = &program, .compile_options = options.data(),
                         .compile_options_size = options.size())
      .executable;
}

/// Empty if the plug-in cannot.
std::string serialised(const Api& api, PJRT_LoadedExecutable* loaded) {
  PJRT_Executable* executable = nullptr;
  std::string bytes;
  try {
    executable =
        ACCELBENCH_PJRT(api, PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded)
            .executable;
    const auto made = ACCELBENCH_PJRT(api, PJRT_Executable_Serialize, .executable = executable);
    bytes.assign(made.serialized_bytes, made.serialized_bytes_size);
    made.serialized_executable_deleter(made.serialized_executable);
  } catch (const std::runtime_error&) {
    bytes.clear();
  }
  if (executable != nullptr)
    ACCELBENCH_PJRT_RELEASE(api, PJRT_Executable_Destroy, .executable = executable);
  return bytes;
}

/// Null if the plug-in refuses.
PJRT_LoadedExecutable* loaded_from(const Target& target, const std::string& bytes) try {
  return ACCELBENCH_PJRT(target.api(), PJRT_Executable_DeserializeAndLoad,
                         .client = target.client->handle(), .serialized_executable = bytes.data(),
                         .serialized_executable_size = bytes.size())
      .loaded_executable;
} catch (const std::runtime_error&) {
  return nullptr;
}

}  // namespace

Program::Program(const Target& target, const Module& module, const std::vector<int>& devices)
    : api_(devices.size() > 1 ? target.api().for_collectives() : target.api()),
      results_(module.results),
      donations_(module.donations),
      has_replicas_(devices.size() > 1) {
  const std::string options = compile_options(devices);
  // A collective depends on how the devices are wired, which no key here can tell.
  if (has_replicas_) {
    handle_ = compile(target, module.text, options);
    return;
  }
  const DiskCache cached(compiler_of(target) + options + module.text);
  if (const std::string bytes = cached.read(); !bytes.empty()) handle_ = loaded_from(target, bytes);
  if (handle_ != nullptr) return;
  handle_ = compile(target, module.text, options);
  cached.write(serialised(api_, handle_));
}

Program::~Program() {
  ACCELBENCH_PJRT_RELEASE(api_, PJRT_LoadedExecutable_Destroy, .executable = handle_);
}

Arrays Program::run(const Target& target, const Arrays& arguments, Completions& started,
                    int launch) const {
  std::vector<PJRT_Buffer*> inputs;
  std::vector<int64_t> still_needed;
  for (const auto& argument : arguments) {
    if (donations_.contains(inputs.size()) && argument.use_count() > 1)
      still_needed.push_back(std::ssize(inputs));
    inputs.push_back(argument->handle());
  }
  std::vector<PJRT_Buffer*> outputs(results_.size());
  PJRT_Buffer* const* inputs_of_device = inputs.data();
  PJRT_Buffer** outputs_of_device = outputs.data();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                              .launch_id = launch,
                              .non_donatable_input_indices = still_needed.data(),
                              .num_non_donatable_input_indices = still_needed.size()};
  PJRT_Event* ended = nullptr;
  ACCELBENCH_PJRT(api_, PJRT_LoadedExecutable_Execute, .executable = handle_, .options = &options,
                  .argument_lists = &inputs_of_device, .num_devices = 1, .num_args = inputs.size(),
                  .output_lists = &outputs_of_device, .device_complete_events = &ended,
                  .execute_device = has_replicas_ ? target.device : nullptr);

  started.push_back(
      std::make_shared<Completion>(api_, has_replicas_ ? "a collective" : "a program", ended));
  Arrays results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back(std::make_shared<Array>(target, results_[i], outputs[i]));
  return results;
}

const Program& Programs::of(const Target& target, const Module& module, std::vector<int> devices) {
  if (devices.empty()) devices = {target.id};
  Programs& all = target.client->programs();
  std::unique_lock finding(all.mutex_);
  Entry& entry = all.entries_[{devices, module.text}];
  finding.unlock();
  const std::lock_guard lock(entry.compiling);
  if (!entry.program) entry.program = std::make_unique<Program>(target, module, devices);
  return *entry.program;
}

}  // namespace accelbench::pjrt
