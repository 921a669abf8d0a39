#include "backends/pjrt/stablehlo.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace accelbench::pjrt {
namespace {

const char* spelling_of(Element element) {
  constexpr std::array kNames{"f32",  "f16",  "bf16", "f8E4M3FN", "f8E5M2", "ui8",
                              "ui16", "ui32", "i32",  "i64",      "i1"};
  return kNames.at(static_cast<size_t>(element));
}

bool is_float(Element element) { return element < Element::u8; }

std::string type_of(const Shape& shape) {
  std::string type = "tensor<";
  for (const int64_t size : shape.sizes) type += std::to_string(size) + "x";
  return type + spelling_of(shape.element) + ">";
}

template <typename Item, typename Show>
std::string shown(const std::vector<Item>& items, Show show) {
  std::vector<std::string> words(items.size());
  std::ranges::transform(items, words.begin(), show);
  return fmt::format("{}", fmt::join(words, ", "));
}

std::string types_of(const Tensors& tensors) {
  return shown(tensors, [](const Tensor& tensor) { return type_of(tensor.shape); });
}

std::string array_of(const std::vector<int64_t>& numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + listed(numbers) + ">";
}

Tensor unary(const char* name, const Tensor& x, const std::string& attributes, const Shape& shape) {
  return x.writer->operation(name, {x}, attributes.empty() ? "" : "{" + attributes + "}", shape);
}

Tensor with_mantissa(const Tensor& x, int bits) {
  return unary("reduce_precision", x,
               fmt::format("exponent_bits = 8 : i32, mantissa_bits = {} : i32", bits), x.shape);
}

Tensor fold(const char* operation, const Tensor& x, Axes axes, double start) {
  if (axes.empty()) axes = {std::ssize(x.sizes()) - 1};
  Shape folded{x.shape.element};
  for (const int64_t axis : all_axes(x)) {
    if (std::ranges::count(axes, axis) == 0) folded.sizes.push_back(x.sizes()[axis]);
  }
  ModuleWriter& hlo = *x.writer;
  const Tensor first = hlo.full({folded.element}, start);
  return hlo.operation(
      "reduce", {x, first},
      fmt::format("{} {{dimensions = {}}}", combiner(operation, folded.element), array_of(axes)),
      folded);
}

/// Between unsigned elements of two widths. It goes by strides, because a TPU would pad a last axis
/// of two or four.
Tensor regroup(const Tensor& flat, Element element) {
  const int64_t from = size_of(flat.shape.element);
  const int64_t to = size_of(element);
  const int64_t parts = std::max(from, to) / std::min(from, to);
  Tensor whole;
  for (int64_t place = 0; place < parts; ++place) {
    const auto shift = static_cast<double>(8 * std::min(from, to) * place);
    const Tensor part =
        from < to ? convert(slice(flat, 0, place, flat.shape.count(), parts), element) << shift
                  : pad(convert(flat >> shift, element), 0, place, parts - 1 - place, parts - 1);
    whole = whole ? whole + part : part;
  }
  return whole;
}

}  // namespace

Element element_of(DType dtype) {
  using enum Element;
  // In the order of DType.
  constexpr std::array kElements{f32, f32, f16, bf16, f8, f8_e5m2, i32, u8};
  return kElements.at(static_cast<size_t>(dtype));
}

int64_t size_of(Element element) {
  constexpr std::array kBytes{4, 2, 2, 1, 1, 1, 2, 4, 4, 8, 1};
  return kBytes.at(static_cast<size_t>(element));
}

Element bits_of(Element element) {
  return size_of(element) == 1 ? Element::u8 : size_of(element) == 2 ? Element::u16 : Element::u32;
}

int64_t Shape::count() const {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies{});
}

Shape Shape::part(int64_t skipped, int64_t part_bytes) const {
  if (part_bytes == bytes()) return *this;
  const auto comes_in = [&](int64_t unit) { return skipped % unit == 0 && part_bytes % unit == 0; };
  if (sizes.size() == 2 && comes_in(bytes() / sizes[0]))
    return {element, {part_bytes / (bytes() / sizes[0]), sizes[1]}};
  const Element unit = comes_in(size_of(element)) ? element : Element::u8;
  return {unit, {part_bytes / size_of(unit)}};
}

std::string listed(const std::vector<int64_t>& numbers) {
  return fmt::format("{}", fmt::join(numbers, ", "));
}

Tensor ModuleWriter::parameter(Shape shape) {
  return parameters_.emplace_back(
      Tensor{this, fmt::format("%arg{}", parameters_.size()), std::move(shape)});
}

Module ModuleWriter::finish(const std::string& name, const Tensors& results,
                            const std::map<size_t, size_t>& donations) const {
  size_t index = 0;
  const std::string declarations = shown(parameters_, [&](const Tensor& each) {
    const auto taker = donations.find(index++);
    return each.name + ": " + type_of(each.shape) +
           (taker == donations.end()
                ? ""
                : fmt::format(" {{tf.aliasing_output = {} : i32}}", taker->second));
  });
  Module module{.text = fmt::format("module @{0} {{\n  func.func public @main({1}) -> ({2}) "
                                    "{{\n{3}    return {4} : {2}\n  }}\n}}\n",
                                    name, declarations, types_of(results), body_,
                                    shown(results, &Tensor::name)),
                .donations = donations};
  for (const Tensor& result : results) module.results.push_back(result.shape);
  return module;
}

Tensors ModuleWriter::operation(std::string_view name, const Tensors& operands,
                                const std::string& rest, const std::vector<Shape>& results) {
  Tensors made(results.size());
  for (size_t i = 0; i < made.size(); ++i)
    made[i] = {this, fmt::format("%{}", values_++), results[i]};
  body_ +=
      fmt::format("    {} = \"stablehlo.{}\"({}) {} : ({}) -> ({})\n", shown(made, &Tensor::name),
                  name, shown(operands, &Tensor::name), rest, types_of(operands), types_of(made));
  return made;
}

std::string combiner(std::string_view name, Element element) {
  const std::string type = type_of({element});
  const std::string body =
      name.empty() ? "stablehlo.return %b"
                   : fmt::format("%c = stablehlo.{} %a, %b : {} stablehlo.return %c", name, type);
  return fmt::format("({{^bb0(%a: {0}, %b: {0}): {1} : {0}}})", type, body);
}

Tensor ModuleWriter::full(const Shape& shape, double value) {
  const Shape scalar{is_float(shape.element) ? Element::f32 : shape.element};
  const std::string digits =
      is_float(shape.element)
          ? fmt::format("0x{:08X}", std::bit_cast<uint32_t>(static_cast<float>(value)))
          : std::to_string(static_cast<int64_t>(value));
  const Tensor constant = operation(
      "constant", {}, fmt::format("{{value = dense<{}> : {}}}", digits, type_of(scalar)), scalar);
  // Not by `convert`, which makes constants itself.
  return broadcast(
      scalar.element == shape.element ? constant : unary("convert", constant, "", {shape.element}),
      shape.sizes, {});
}

Tensor ModuleWriter::integers(const std::vector<int64_t>& values) {
  const Shape shape{Element::i32, {std::ssize(values)}};
  return operation("constant", {},
                   fmt::format("{{value = dense<[{}]> : {}}}", listed(values), type_of(shape)),
                   shape);
}

Tensor ModuleWriter::iota(const Shape& shape, int64_t axis) {
  return operation("iota", {}, fmt::format("{{iota_dimension = {} : i64}}", axis), shape);
}

Tensor map(const char* operation, Tensors operands) {
  const Shape shape = (operands.front().sizes().empty() ? operands.back() : operands.front()).shape;
  for (Tensor& operand : operands) {
    if (operand.sizes().empty()) operand = broadcast(operand, shape.sizes, {});
  }
  return operands.front().writer->operation(operation, operands, "", shape);
}

Tensor map(const char* operation, const Tensor& left, double right) {
  return map(operation, {left, left.writer->full(left.shape, right)});
}

Tensor compare(const Tensor& left, const char* direction, const Tensor& right) {
  return left.writer->operation(
      "compare", {left, right},
      fmt::format("{{comparison_direction = #stablehlo<comparison_direction {}>}}", direction),
      Shape{Element::boolean, left.sizes()});
}

Tensor select(const Tensor& condition, const Tensor& x, const Tensor& otherwise) {
  return x.writer->operation("select", {condition, x, otherwise}, "", x.shape);
}

Tensor select(const Tensor& condition, const Tensor& x, double otherwise) {
  return select(condition, x, x.writer->full(x.shape, otherwise));
}

Tensor convert(const Tensor& x, Element element) {
  if (x.shape.element == element) return x;
  if (!is_float(element) || size_of(element) > 1)
    return unary("convert", x, "", {element, x.sizes()});
  // XLA may go by way of fp16 and round twice, so it is given values that need no rounding.
  const bool is_e4m3 = element == Element::f8;
  const double largest = largest_of(is_e4m3 ? DType::fp8 : DType::fp8_e5m2);
  const double least_normal = is_e4m3 ? 0x1p-6 : 0x1p-14;
  const int mantissa = is_e4m3 ? 3 : 2;
  const double step = std::ldexp(least_normal, -mantissa);
  const Tensor bounded = map("minimum", map("maximum", x, -largest), largest);
  const Tensor exact =
      select(compare(map("abs", {bounded}), "LT", x.writer->full(bounded.shape, least_normal)),
             map("round_nearest_even", {bounded / step}) * step, with_mantissa(bounded, mantissa));
  return unary("convert", exact, "", {element, x.sizes()});
}

Tensor bitcast(const Tensor& x, Element element) {
  if (x.shape.element == element) return x;
  if (size_of(x.shape.element) == size_of(element))
    return unary("bitcast_convert", x, "", {element, x.sizes()});
  return bitcast(regroup(flatten(bitcast(x, bits_of(x.shape.element))), bits_of(element)), element);
}

Tensor round_to_bf16(const Tensor& x) { return with_mantissa(x, 7); }

Tensor sum(const Tensor& x, Axes axes) { return fold("add", x, std::move(axes), 0); }

Tensor maximum(const Tensor& x, Axes axes) {
  return fold("maximum", x, std::move(axes), is_float(x.shape.element) ? -HUGE_VAL : INT32_MIN);
}

Axes all_axes(const Tensor& x) {
  Axes axes(x.sizes().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor sums_before(const Tensor& x, int64_t axis) {
  Sizes window{1, 1};
  window[axis] = x.sizes()[axis];
  const std::string rest = fmt::format(
      "{} {{window_dimensions = {}, padding = dense<[[{}, 0], [{}, 0]]> : tensor<2x2xi64>}}",
      combiner("add", x.shape.element), array_of(window), window[0] - 1, window[1] - 1);
  return x.writer->operation("reduce_window", {x, x.writer->full({x.shape.element}, 0)}, rest,
                             x.shape) -
         x;
}

Tensor broadcast(const Tensor& x, const Sizes& sizes, const Axes& axes) {
  if (sizes.empty()) return x;
  return unary("broadcast_in_dim", x, "broadcast_dimensions = " + array_of(axes),
               {x.shape.element, sizes});
}

Tensor along_rows(const Tensor& x, const Tensor& like) {
  return broadcast(x, like.sizes(), all_axes(x));
}

Tensor reshape(const Tensor& x, const Sizes& sizes) {
  return x.sizes() == sizes ? x : unary("reshape", x, "", {x.shape.element, sizes});
}

Tensor transpose(const Tensor& x, const Axes& order) {
  Shape shape{x.shape.element};
  for (const int64_t axis : order) shape.sizes.push_back(x.sizes()[axis]);
  return unary("transpose", x, "permutation = " + array_of(order), shape);
}

Tensor slice(const Tensor& x, int64_t axis, int64_t first, int64_t end, int64_t step) {
  Sizes starts(x.sizes().size());
  Sizes limits = x.sizes();
  Sizes steps(starts.size(), 1);
  Shape shape = x.shape;
  starts[axis] = first;
  limits[axis] = end;
  steps[axis] = step;
  shape.sizes[axis] = ceil_div(end - first, step);
  if (shape == x.shape) return x;
  return unary("slice", x,
               fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array_of(starts),
                           array_of(limits), array_of(steps)),
               shape);
}

Tensor slice_from(const Tensor& x, const Tensor& first, int64_t count) {
  return x.writer->operation("dynamic_slice", {x, first},
                             "{slice_sizes = " + array_of({count}) + "}",
                             Shape{x.shape.element, {count}});
}

Tensor pad(const Tensor& x, int64_t axis, int64_t before, int64_t after, int64_t between) {
  Shape shape = x.shape;
  shape.sizes[axis] += before + after + between * (shape.sizes[axis] - 1);
  if (shape == x.shape) return x;
  const auto on_axis = [&](int64_t count) {
    Sizes counts(shape.sizes.size());
    counts[axis] = count;
    return array_of(counts);
  };
  return x.writer->operation(
      "pad", {x, x.writer->full({shape.element}, 0)},
      fmt::format("{{edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}}}",
                  on_axis(before), on_axis(after), on_axis(between)),
      shape);
}

Tensor concatenate(const Tensors& parts, int64_t axis) {
  if (parts.size() == 1) return parts.front();
  Shape shape = parts.front().shape;
  shape.sizes[axis] = 0;
  for (const Tensor& part : parts) shape.sizes[axis] += part.sizes()[axis];
  return parts.front().writer->operation("concatenate", parts,
                                         fmt::format("{{dimension = {} : i64}}", axis), shape);
}

Tensor gather(const Tensor& x, const Tensor& indices, int64_t cols) {
  const bool is_flat = x.sizes().size() == 1;
  return x.writer->operation(
      "gather", {x, indices},
      fmt::format("{{dimension_numbers = #stablehlo.gather<offset_dims = [1], {}start_index_map = "
                  "[0], index_vector_dim = 1>, slice_sizes = {}}}",
                  is_flat ? "" : "collapsed_slice_dims = [0], ",
                  array_of(is_flat ? Sizes{cols} : Sizes{1, cols})),
      Shape{x.shape.element, {indices.shape.count(), cols}});
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& rows) {
  return x.writer->operation(
      "scatter", {x, indices, rows},
      fmt::format("{} {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
                  "{}scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, "
                  "unique_indices = true}}",
                  combiner("", x.shape.element),
                  x.sizes().size() == 1 ? "" : "inserted_window_dims = [0], "),
      x.shape);
}

Tensors barrier(const Tensors& values) {
  std::vector<Shape> shapes(values.size());
  std::ranges::transform(values, shapes.begin(), &Tensor::shape);
  return values.front().writer->operation("optimization_barrier", values, "", shapes);
}

Tensor assemble(const std::vector<Excerpt>& parts, const Shape& shape) {
  Tensors cut;
  for (const auto& [value, skipped, bytes] : parts) {
    const Shape own = value.shape.part(skipped, bytes);
    const Tensor whole =
        own.sizes.size() == value.sizes().size() && own.element == value.shape.element
            ? value
            : flatten(bitcast(value, own.element));
    const int64_t unit = own.sizes.empty() ? bytes : bytes / own.sizes[0];
    cut.push_back(own == value.shape ? value
                                     : slice(whole, 0, skipped / unit, (skipped + bytes) / unit));
  }
  // Rows stay rows, since a TPU must move a matrix to flatten it.
  const bool are_rows = shape.sizes.size() == 2 && std::ranges::all_of(cut, [&](const Tensor& x) {
                          return x.shape.element == shape.element && x.sizes().size() == 2 &&
                                 x.sizes()[1] == shape.sizes[1];
                        });
  const bool are_elements = std::ranges::all_of(
      parts, [&](const Excerpt& part) { return part.bytes % size_of(shape.element) == 0; });
  for (Tensor& x : cut) {
    x = bitcast(x, are_elements ? shape.element : Element::u8);
    if (!are_rows && cut.size() > 1) x = flatten(x);
  }
  return reshape(bitcast(concatenate(cut, 0), shape.element), shape.sizes);
}

Tensor dot(const Factor& left, const Factor& right, Element result, Products products) {
  Shape shape{result};
  for (const int64_t axis : left.batch_axes) shape.sizes.push_back(left.tensor.sizes()[axis]);
  for (const Factor* factor : {&left, &right}) {
    for (const int64_t axis : all_axes(factor->tensor)) {
      if (axis != factor->summed_axis && std::ranges::count(factor->batch_axes, axis) == 0)
        shape.sizes.push_back(factor->tensor.sizes()[axis]);
    }
  }
  const std::string batches =
      left.batch_axes.empty()
          ? ""
          : fmt::format("lhs_batching_dimensions = [{}], rhs_batching_dimensions = [{}], ",
                        listed(left.batch_axes), listed(right.batch_axes));
  std::string attributes = fmt::format(
      "dot_dimension_numbers = #stablehlo.dot<{0}lhs_contracting_dimensions = [{1}], "
      "rhs_contracting_dimensions = [{2}]>, precision_config = [#stablehlo<precision {3}>, "
      "#stablehlo<precision {3}>]",
      batches, left.summed_axis, right.summed_axis,
      products == Products::usual && left.tensor.shape.element == Element::f32 ? "HIGHEST"
                                                                               : "DEFAULT");
  if (products != Products::usual) {
    const auto format_of = [&](const Factor& factor) {
      return products == Products::tf32 ? "tf32" : spelling_of(factor.tensor.shape.element);
    };
    attributes += fmt::format(
        ", algorithm = #stablehlo.dot_algorithm<lhs_precision_type = {}, rhs_precision_type = {}, "
        "accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, "
        "num_primitive_operations = 1, allow_imprecise_accumulation = false>",
        format_of(left), format_of(right));
  }
  return left.tensor.writer->operation("dot_general", {left.tensor, right.tensor},
                                       "{" + attributes + "}", shape);
}

}  // namespace accelbench::pjrt
