#include "backends/pjrt/stablehlo.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/portable.hpp"
#include "core/text.hpp"

namespace accelbench::pjrt {
namespace {

template <typename Item, typename Show>
std::string listed(const std::vector<Item>& items, Show show) {
  std::vector<std::string> words(items.size());
  std::ranges::transform(items, words.begin(), show);
  return join(words, ", ");
}

std::string bracketed(const std::vector<int64_t>& numbers) {
  return "[" + listed(numbers, [](int64_t number) { return std::to_string(number); }) + "]";
}

std::string type_of(const Shape& shape) {
  constexpr std::array kNames{"f32",  "f16",  "bf16", "f8E4M3FN", "ui8",
                              "ui16", "ui32", "i32",  "i64",      "i1"};
  std::string type = "tensor<";
  for (const int64_t size : shape.sizes) type += std::to_string(size) + "x";
  return type + kNames.at(static_cast<size_t>(shape.element)) + ">";
}

std::string names_of(const std::vector<Tensor>& tensors) { return listed(tensors, &Tensor::name); }

std::string types_of(const std::vector<Tensor>& tensors) {
  return listed(tensors, [](const Tensor& tensor) { return type_of(tensor.shape); });
}

}  // namespace

Tensor ModuleWriter::parameter(Shape shape) {
  const std::string name = fmt::format("%arg{}", parameters_.size());
  declarations_.push_back(name + ": " + type_of(shape));
  parameters_.push_back(shape);
  return {name, std::move(shape)};
}

Module ModuleWriter::finish(const std::string& name, const std::vector<Tensor>& results) const {
  Module module{.text = fmt::format("module @{0} {{\n  func.func public @main({1}) -> ({2}) "
                                    "{{\n{3}    return {4} : {2}\n  }}\n}}\n",
                                    name, join(declarations_, ", "), types_of(results), body_,
                                    names_of(results)),
                .parameters = parameters_};
  for (const Tensor& result : results) module.results.push_back(result.shape);
  return module;
}

Tensor ModuleWriter::define(const std::string& expression, Shape shape) {
  const std::string name = fmt::format("%{}", values_++);
  body_ += fmt::format("    {} = stablehlo.{} {}\n", name, expression, type_of(shape));
  return {name, std::move(shape)};
}

Tensor ModuleWriter::apply(const std::string& operation, const std::vector<Tensor>& operands,
                           const std::string& attributes, Shape shape) {
  return define(fmt::format("{} {}{} : ({}) ->", operation, names_of(operands), attributes,
                            types_of(operands)),
                std::move(shape));
}

Tensor ModuleWriter::scalar(float value) {
  return define(fmt::format("constant dense<0x{:08X}> :", std::bit_cast<uint32_t>(value)), {});
}

Tensor ModuleWriter::word(uint32_t value) {
  return define(fmt::format("constant dense<{}> :", value), {Element::u32});
}

Tensor ModuleWriter::integers(const std::vector<int64_t>& values) {
  return define("constant dense<" + bracketed(values) + "> :",
                {Element::i32, {std::ssize(values)}});
}

Tensor ModuleWriter::iota(const Sizes& sizes, int64_t axis) {
  return define(fmt::format("iota dim = {} :", axis), {Element::i32, sizes});
}

Tensor ModuleWriter::map(const char* operation, const std::vector<Tensor>& operands) {
  return apply(operation, operands, "", operands.front().shape);
}

Tensor ModuleWriter::map(const char* operation, const Tensor& left, float right) {
  return map(operation, {left, broadcast(scalar(right), left.shape.sizes, {})});
}

Tensor ModuleWriter::convert(const Tensor& x, Element element) {
  return x.shape.element == element ? x : apply("convert", {x}, "", {element, x.shape.sizes});
}

Tensor ModuleWriter::bitcast(const Tensor& x, Element element) {
  return x.shape.element == element ? x
                                    : apply("bitcast_convert", {x}, "", {element, x.shape.sizes});
}

Tensor ModuleWriter::round_to_bf16(const Tensor& x) {
  return apply("reduce_precision", {x}, ", format = e8m7", x.shape);
}

Tensor ModuleWriter::where_below(const Tensor& position, const Tensor& limit, const Tensor& x,
                                 float otherwise) {
  const Tensor below =
      apply("compare LT,", {position, limit}, ", SIGNED", {Element::boolean, x.shape.sizes});
  return apply("select", {below, x, broadcast(scalar(otherwise), x.shape.sizes, {})}, "", x.shape);
}

Tensor ModuleWriter::reduce(const char* operation, const Tensor& x, const Tensor& start) {
  Shape folded = x.shape;
  folded.sizes.pop_back();
  return define(
      fmt::format("reduce({} init: {}) applies stablehlo.{} across dimensions = [{}] : ({}) ->",
                  x.name, start.name, operation, folded.sizes.size(), types_of({x, start})),
      folded);
}

Tensor ModuleWriter::broadcast(const Tensor& x, const Sizes& sizes, const Axes& axes) {
  return apply("broadcast_in_dim", {x}, ", dims = " + bracketed(axes), {x.shape.element, sizes});
}

Tensor ModuleWriter::reshape(const Tensor& x, const Sizes& sizes) {
  return apply("reshape", {x}, "", {x.shape.element, sizes});
}

Tensor ModuleWriter::transpose(const Tensor& x, const Axes& order) {
  Shape shape{x.shape.element};
  for (const int64_t axis : order) shape.sizes.push_back(x.shape.sizes[axis]);
  return apply("transpose", {x}, ", dims = " + bracketed(order), shape);
}

Tensor ModuleWriter::slice(const Tensor& x, int64_t axis, int64_t first, int64_t end,
                           int64_t step) {
  std::vector<std::string> ranges;
  for (const int64_t size : x.shape.sizes) ranges.push_back(fmt::format("0:{}", size));
  ranges[axis] = fmt::format("{}:{}:{}", first, end, step);
  Shape shape = x.shape;
  shape.sizes[axis] = ceil_div(end - first, step);
  return apply("slice", {x}, " [" + join(ranges, ", ") + "]", shape);
}

Tensor ModuleWriter::concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  Shape shape = parts.front().shape;
  shape.sizes[axis] = 0;
  for (const Tensor& part : parts) shape.sizes[axis] += part.shape.sizes[axis];
  return apply("concatenate", parts, fmt::format(", dim = {}", axis), shape);
}

Tensor ModuleWriter::dot(const Factor& left, const Factor& right, Element result,
                         std::string_view format) {
  Shape shape{result};
  for (const int64_t axis : left.batch_axes) shape.sizes.push_back(left.tensor.shape.sizes[axis]);
  for (const Factor* factor : {&left, &right}) {
    const Sizes& sizes = factor->tensor.shape.sizes;
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (axis != factor->summed_axis && std::ranges::count(factor->batch_axes, axis) == 0)
        shape.sizes.push_back(sizes[axis]);
    }
  }
  std::string attributes = fmt::format(", batching_dims = {} x {}, contracting_dims = [{}] x [{}]",
                                       bracketed(left.batch_axes), bracketed(right.batch_axes),
                                       left.summed_axis, right.summed_axis);
  if (!format.empty()) {
    attributes += fmt::format(
        ", precision = [DEFAULT, DEFAULT], algorithm = <lhs_precision_type = {0}, "
        "rhs_precision_type = {0}, accumulation_type = f32, lhs_component_count = 1, "
        "rhs_component_count = 1, num_primitive_operations = 1, "
        "allow_imprecise_accumulation = false>",
        format);
  } else if (left.tensor.shape.element == Element::f32) {
    attributes += ", precision = [HIGHEST, HIGHEST]";
  }
  return apply("dot_general", {left.tensor, right.tensor}, attributes, shape);
}

}  // namespace accelbench::pjrt
