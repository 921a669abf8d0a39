#include "conformance/against_cpu.hpp"

#include <fmt/core.h>

#include <cmath>

#include "device/loader.hpp"

namespace accelbench::conformance {
namespace {

using Values = std::vector<float>;

/// An op's tensors on one device, each followed by a poisoned guard.
class Tensors {
 public:
  Tensors(Device& device, const NamedOp& named)
      : named_(named), operands_(ops::operands_of(named.op)), stream_(device.create_stream()) {
    for (const ops::Operand& operand : operands_) {
      arguments_.push_back({buffers_.emplace_back(device.allocate(guarded_bytes(operand))).get()});
      if (operand.role == ops::Role::input) write_input(operand, arguments_.back());
    }
  }

  /// Each output with its guard; what was not written is NaN. Raw bytes read as zeros.
  std::vector<Values> run(Kernel& kernel) {
    std::vector<Values> outputs(operands_.size());
    const auto for_outputs = [&](auto use) {
      for (size_t slot = 0; slot < operands_.size(); ++slot) {
        if (operands_[slot].role != ops::Role::input) use(slot, guarded_bytes(operands_[slot]));
      }
    };
    for_outputs([&](size_t slot, int64_t bytes) {
      if (operands_[slot].role == ops::Role::updated)
        return write_input(operands_[slot], arguments_[slot]);
      stream_->fill(arguments_[slot], kPoisonByte, bytes);
    });
    kernel.launch(*stream_, arguments_);
    for_outputs([&](size_t slot, int64_t bytes) {
      std::vector<std::byte> raw(bytes);
      stream_->read(raw.data(), arguments_[slot], bytes);
      outputs[slot].resize(operands_[slot].elements + kGuard);
      if (operands_[slot].dtype == DType::byte) return;
      decode(operands_[slot].dtype, raw.data(), outputs[slot].data(), std::ssize(outputs[slot]));
    });
    return outputs;
  }

 private:
  static constexpr int64_t kGuard = 256;
  static int64_t guarded_bytes(const ops::Operand& operand) {
    return (operand.elements + kGuard) * size_of(operand.dtype);
  }

  void write_input(const ops::Operand& operand, View to) {
    const Synthetic formula = Synthetic::named(operand.name, 0, operand.scale, operand.centre);
    std::vector<std::byte> bytes(guarded_bytes(operand), std::byte{kPoisonByte});
    for (int64_t i = 0; i < operand.elements; ++i) {
      if (operand.dtype == DType::int32) {
        reinterpret_cast<int32_t*>(bytes.data())[i] =
            formula.bits(i) % static_cast<int32_t>(operand.scale);
      } else if (operand.dtype == DType::byte) {
        formula.write_bytes(i, &bytes[i], 1);
      } else {
        const float factor = named_.factor ? named_.factor(operand, i) : 1;
        // Adding zero drops the sign of one that rounds to zero, which FNUZ cannot hold.
        const float value = rounded_to(operand.dtype, factor * formula.value(i)) + 0.0F;
        encode(operand.dtype, &value, &bytes[i * size_of(operand.dtype)], 1);
      }
    }
    stream_->write(to, bytes.data(), std::ssize(bytes));
  }

  const NamedOp& named_;
  ops::Operands operands_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  Arguments arguments_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace

std::string first_difference(const Values& got, const Values& expected, double tolerance) {
  double squares = 0;
  double written = 0;
  for (const float value : expected) {
    squares += std::isnan(value) ? 0 : value * value;
    written += std::isnan(value) ? 0 : 1;
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool same = std::isnan(expected[i])
                          ? std::isnan(got[i])
                          : std::abs(got[i] - expected[i]) <=
                                tolerance * (std::abs(expected[i]) + std::sqrt(squares / written));
    if (!same) return fmt::format("element {} is {}, expected {}", i, got[i], expected[i]);
  }
  return "";
}

TEST_P(ModelOp, EveryVariantMatchesTheDefinitionOnTheCpu) {
  if (device().info().is_host)
    GTEST_SKIP() << "the definitions run here, and the models' golden outputs check them";
  const ops::Op& op = GetParam().op;
  const auto cpu = load_backend("cpu")->open(0);
  const std::vector<Values> expected = Tensors(*cpu, GetParam()).run(*cpu->prepare(op));

  const ops::Operands operands = ops::operands_of(op);
  Tensors tensors(device(), GetParam());
  const auto kernel = device().prepare(op);
  for (Kernel* variant : kernel->variants()) {
    const std::vector<Values> got = tensors.run(*variant);
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      EXPECT_EQ(first_difference(got[slot], expected[slot], operands[slot].tolerance), "")
          << operands[slot].name << " of " << variant->implementation().canonical();
    }
  }
}

}  // namespace accelbench::conformance
