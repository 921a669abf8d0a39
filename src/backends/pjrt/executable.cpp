#include "backends/pjrt/executable.hpp"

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

/// XLA's CompileOptionsProto, for one replica on one device.
std::string compile_options(int device_id) {
  enum { kBuildOptions = 3 };
  enum { kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kAssignment = 9 };
  enum { kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3 };
  enum { kDeviceIds = 1 };
  constexpr int64_t kFromAssignment = -1;

  const std::string assignment =
      integer_field(kReplicaCount, 1) + integer_field(kComputationCount, 1) +
      nested_field(kComputationDevices, nested_field(kDeviceIds, varint(device_id)));
  return nested_field(kBuildOptions,
                      integer_field(kDeviceOrdinal, kFromAssignment) + integer_field(kReplicas, 1) +
                          integer_field(kPartitions, 1) + nested_field(kAssignment, assignment));
}

}  // namespace

Executable::Executable(Target target, const Module& module)
    : target_(std::move(target)), results_(module.results) {
  constexpr std::string_view kFormat = "mlir";
  std::string text = module.text;
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = text.data(),
                             .code_size = text.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  const std::string options = compile_options(target_.id);
  handle_ = ACCELBENCH_PJRT(target_.api(), PJRT_Client_Compile, .client = target_.client->handle(),
                            .program = &program, .compile_options = options.data(),
                            .compile_options_size = options.size())
                .executable;
}

Executable::~Executable() {
  ACCELBENCH_PJRT_RELEASE(target_.api(), PJRT_LoadedExecutable_Destroy, .executable = handle_);
}

Arrays Executable::run(const Arrays& arguments, Completions& started) const {
  std::vector<PJRT_Buffer*> inputs;
  for (const auto& argument : arguments) inputs.push_back(argument->handle());
  std::vector<PJRT_Buffer*> outputs(results_.size());
  PJRT_Buffer* const* inputs_of_device = inputs.data();
  PJRT_Buffer** outputs_of_device = outputs.data();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Event* ended = nullptr;
  ACCELBENCH_PJRT(target_.api(), PJRT_LoadedExecutable_Execute, .executable = handle_,
                  .options = &options, .argument_lists = &inputs_of_device, .num_devices = 1,
                  .num_args = inputs.size(), .output_lists = &outputs_of_device,
                  .device_complete_events = &ended);

  started.push_back(std::make_shared<Completion>(target_.api(), "a program", ended));
  Arrays results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back(std::make_shared<Array>(target_, results_[i], outputs[i]));
  return results;
}

}  // namespace accelbench::pjrt
