#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/dtype.hpp"

namespace accelbench::pjrt {

/// Tables of their sizes, names and PJRT types follow this order.
enum class Element { f32, f16, bf16, f8, f8_e5m2, u8, u16, u32, i32, i64, boolean };

Element element_of(DType dtype);
int64_t size_of(Element element);
/// The unsigned integer of the same width, whose bits no compiler changes on their way.
Element bits_of(Element element);
using accelbench::size_of;

using Sizes = std::vector<int64_t>;
using Axes = std::vector<int64_t>;

/// The type of an array. On the host its elements are in row-major order.
struct Shape {
  Element element = Element::f32;
  Sizes sizes;

  /// For plain bytes. A TPU interleaves narrower elements, so whole words are used where they can.
  static Shape of_bytes(int64_t bytes) {
    return bytes % 4 == 0 ? Shape{Element::u32, {bytes / 4}} : Shape{Element::u8, {bytes}};
  }
  /// Whether the device holds the bytes in the host's order.
  bool is_linear() const { return element == Element::u32 && sizes.size() == 1; }
  int64_t count() const;
  int64_t bytes() const { return count() * size_of(element); }
  /// Of some of its bytes: whole rows, or else whole elements, if they are.
  Shape part(int64_t skipped, int64_t part_bytes) const;

  auto operator<=>(const Shape&) const = default;
};

/// A StableHLO program, as text.
struct Module {
  std::string text;
  std::vector<Shape> results;
  /// For each parameter whose memory a result may take, that result.
  std::map<size_t, size_t> donations;
};

class ModuleWriter;

/// A value within a module. An empty one has no writer.
struct Tensor {
  ModuleWriter* writer = nullptr;
  std::string name;
  Shape shape;

  explicit operator bool() const { return writer != nullptr; }
  const Sizes& sizes() const { return shape.sizes; }
};
using Tensors = std::vector<Tensor>;

/// Writes a module, one StableHLO operation for each call.
class ModuleWriter {
 public:
  ModuleWriter() = default;
  ModuleWriter(const ModuleWriter&) = delete;
  ModuleWriter& operator=(const ModuleWriter&) = delete;

  Tensor parameter(Shape shape);
  Module finish(const std::string& name, const Tensors& results,
                const std::map<size_t, size_t>& donations = {}) const;

  /// Every element is `value`.
  Tensor full(const Shape& shape, double value);
  Tensor integers(const std::vector<int64_t>& values);
  /// Each element's position along `axis`.
  Tensor iota(const Shape& shape, int64_t axis);

  /// An operation in MLIR's generic form, in which `rest` is its regions and attributes.
  Tensors operation(std::string_view name, const Tensors& operands, const std::string& rest,
                    const std::vector<Shape>& results);
  Tensor operation(std::string_view name, const Tensors& operands, const std::string& rest,
                   const Shape& result) {
    return operation(name, operands, rest, std::vector{result}).front();
  }

 private:
  Tensors parameters_;
  std::string body_;
  int values_ = 0;
};

/// An operation on each element, such as "add" or "tanh". A scalar goes with any shape.
Tensor map(const char* operation, Tensors operands);
Tensor map(const char* operation, const Tensor& left, double right);
#define ACCELBENCH_OPERATOR(symbol, name)                                  \
  inline Tensor operator symbol(const Tensor& left, const Tensor& right) { \
    return map(name, {left, right});                                       \
  }                                                                        \
  inline Tensor operator symbol(const Tensor& left, double right) {        \
    return map(name, left, right);                                         \
  }                                                                        \
  inline Tensor operator symbol(double left, const Tensor& right) {        \
    return map(name, {right.writer->full(right.shape, left), right});      \
  }
ACCELBENCH_OPERATOR(+, "add")
ACCELBENCH_OPERATOR(-, "subtract")
ACCELBENCH_OPERATOR(*, "multiply")
ACCELBENCH_OPERATOR(/, "divide")
ACCELBENCH_OPERATOR(%, "remainder")
ACCELBENCH_OPERATOR(&, "and")
ACCELBENCH_OPERATOR(^, "xor")
ACCELBENCH_OPERATOR(<<, "shift_left")
ACCELBENCH_OPERATOR(>>, "shift_right_logical")
#undef ACCELBENCH_OPERATOR

/// `direction` is "EQ", "LT" or the like.
Tensor compare(const Tensor& left, const char* direction, const Tensor& right);
Tensor select(const Tensor& condition, const Tensor& x, const Tensor& otherwise);
Tensor select(const Tensor& condition, const Tensor& x, double otherwise);
/// To fp8, which must be from fp32, it saturates.
Tensor convert(const Tensor& x, Element element);
inline Tensor widen(const Tensor& x) { return convert(x, Element::f32); }
/// The same bits as other elements. If their width differs, the result is flat.
Tensor bitcast(const Tensor& x, Element element);
/// Rounds fp32 to bf16's precision, which a compiler may skip for a pair of conversions.
Tensor round_to_bf16(const Tensor& x);

// These fold the axes given, or else the last.
Tensor sum(const Tensor& x, Axes axes = {});
Tensor maximum(const Tensor& x, Axes axes = {});
Axes all_axes(const Tensor& x);
/// For each element of a matrix, the sum of those before it along `axis`.
Tensor sums_before(const Tensor& x, int64_t axis);

/// `axes` says where each of `x`'s axes goes.
Tensor broadcast(const Tensor& x, const Sizes& sizes, const Axes& axes);
/// Repeats a value for each row along the last axis of `like`.
Tensor along_rows(const Tensor& x, const Tensor& like);
Tensor reshape(const Tensor& x, const Sizes& sizes);
inline Tensor flatten(const Tensor& x) { return reshape(x, {x.shape.count()}); }
Tensor transpose(const Tensor& x, const Axes& order);
Tensor slice(const Tensor& x, int64_t axis, int64_t first, int64_t end, int64_t step = 1);
/// Of a flat tensor, from a position that is known only when the program runs.
Tensor slice_from(const Tensor& x, const Tensor& first, int64_t count);
/// With zeros.
Tensor pad(const Tensor& x, int64_t axis, int64_t before, int64_t after, int64_t between = 0);
Tensor concatenate(const Tensors& parts, int64_t axis);
/// A row for each index: that row of a matrix, or the `cols` elements from there in a flat tensor.
Tensor gather(const Tensor& x, const Tensor& indices, int64_t cols);
/// The reverse. No two rows may meet, and one that lies outside is dropped.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& rows);
/// The same values, which the compiler may neither use sooner nor take for the originals.
Tensors barrier(const Tensors& values);

/// Some of a value's bytes.
struct Excerpt {
  Tensor value;
  int64_t skipped = 0;
  int64_t bytes = 0;
};
/// Those bytes end to end, in that shape.
Tensor assemble(const std::vector<Excerpt>& parts, const Shape& shape);

struct Factor {
  Tensor tensor;
  int64_t summed_axis = 0;
  Axes batch_axes;
};
/// How the factors are multiplied. All sum in fp32, but XLA may sum `usual` fp8 in fewer bits.
enum class Products { usual, tf32, exact_fp8 };
/// The result has the batch axes, then the left's others, then the right's. Factors in fp32 keep
/// all their bits, except as `tf32`.
Tensor dot(const Factor& left, const Factor& right, Element result,
           Products products = Products::usual);

/// The region of a reduction by `name`. Without one, the later value replaces the earlier.
std::string combiner(std::string_view name, Element element);
/// "1, 2, 3".
std::string listed(const std::vector<int64_t>& numbers);

}  // namespace accelbench::pjrt
