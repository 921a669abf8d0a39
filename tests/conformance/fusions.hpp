#pragma once

#include "conformance/against_cpu.hpp"
#include "graph/executable.hpp"

namespace accelbench::conformance {

using Centres = std::function<float(int64_t element)>;

struct OpCall {
  ops::Op op;
  Arguments arguments;
};

/// Calls and their tensors, on one device.
class FusedCalls {
 public:
  explicit FusedCalls(Device& device) : device_(device), stream_(device.create_stream()) {}

  View filled(const std::string& name, int64_t count, float scale, DType dtype = DType::bf16);
  View holding(const std::vector<float>& values, DType dtype);
  View integers(const std::vector<int32_t>& values);
  /// The first call's input, which each run fills anew: uniform within one of each centre.
  View input(int64_t count, const Centres& centres);
  View input(int64_t count, float centre) {
    return input(count, [=](int64_t /*element*/) { return centre; });
  }
  /// A tensor that the fused kernel must write.
  void expect(View result, int64_t count, DType dtype = DType::bf16) {
    results_.push_back({result, count, dtype});
  }
  Arguments& add(const ops::Op& op, Arguments arguments) {
    arguments.resize(ops::operands_of(op).size());
    return calls_.emplace_back(op, std::move(arguments)).arguments;
  }
  Arguments& add_linear(const ops::Linear& op, View x, View w, View y);

  const std::vector<OpCall>& calls() const { return calls_; }
  /// The results, from the input of this name.
  std::vector<std::vector<float>> run(const std::string& input_name,
                                      const std::function<void(Stream&)>& enqueue);

 private:
  struct Result {
    View view;
    int64_t count;
    DType dtype;
  };

  Device& device_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::unique_ptr<Stream> stream_;
  std::function<void(const std::string& name)> fill_input_;
  std::vector<OpCall> calls_;
  std::vector<Result> results_;
};

struct NamedFusion {
  std::string name;
  std::function<void(FusedCalls&)> build;
  /// How many roundings to bf16 add up in a result.
  int roundings;
  /// Its kernel follows the operands, wherever they come from.
  bool takes_any_wiring = false;
};

inline void PrintTo(const NamedFusion& each, std::ostream* out) { *out << each.name; }

/// Calls as one kernel, against the same calls made one by one on the CPU.
class Fusion : public testing::TestWithParam<NamedFusion> {
 protected:
  void SetUp() override;
  std::vector<std::vector<float>> run(const std::string& input);

  FusedCalls calls_{device()};
  graph::Graph graph_;
  std::unique_ptr<Kernel> fused_;
};

}  // namespace accelbench::conformance
