#include "models/weight_loader.hpp"

#include <bit>
#include <cmath>

namespace accelbench::models {
namespace {

int64_t outputs_of(const std::vector<WeightLoader::Part>& parts) {
  int64_t outputs = 0;
  for (const auto& part : parts) outputs += part.second;
  return outputs;
}

DType checked_dtype(const StoredTensor& stored, const Shape& shape) {
  if (stored.type != "BF16" && stored.type != "F32")
    stored.refuse("its type is " + stored.type + ", and weights must be BF16 or F32");
  if (stored.shape != shape)
    stored.refuse("its shape is " + format_shape(stored.shape) + ", and the model needs " +
                  format_shape(shape));
  return stored.type == "F32" ? DType::fp32 : DType::bf16;
}

}  // namespace

Synthetic reference_values(const std::string& name, const Shape& shape, int64_t seed,
                           float gain_centre) {
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (name.ends_with(".bias")) return Synthetic::named(name, seed, 0x1p-4F);
  if (shape.size() == 1) return Synthetic::named(name, seed, 0x1p-3F, gain_centre);
  const int log2_inputs =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(elements_of(shape) / shape[0]))) - 1;
  return Synthetic::named(
      name, seed, std::ldexp(has(".q_proj.") || has(".k_proj.") ? 2.0F : 1.0F, -(log2_inputs / 2)));
}

Matrix Matrix::from_row(int64_t first) const {
  const int64_t skipped = first * k * size_of(dtype);
  return {.dtype = dtype, .n = n - first, .k = k, .w = w.at(skipped), .folded = folded.at(skipped)};
}

WeightLoader::WeightLoader(Device* device, Arena& arena, DType dtype, WeightSource source)
    : device_(device),
      arena_(arena),
      dtype_(dtype),
      source_(std::move(source)),
      stream_(device != nullptr ? device->create_stream() : nullptr) {}

WeightLoader::~WeightLoader() = default;

void WeightLoader::run(const ops::Op& op, const Arguments& arguments) {
  if (device_ == nullptr) return;
  device_->prepare(op)->launch(*stream_, arguments);
  stream_->synchronize();
}

View WeightLoader::reserve(Scratch& scratch, int64_t bytes) {
  if (bytes > scratch.bytes) {
    scratch = {.bytes = bytes};
    if (device_ != nullptr) scratch.buffer = device_->allocate(bytes);
  }
  return {scratch.buffer.get()};
}

void WeightLoader::load(const std::string& name, const Shape& shape, View to) {
  const StoredTensor* stored = source_.find ? &source_.find(name) : nullptr;
  // Synthetic weights are bf16 values in every precision.
  const DType from = stored != nullptr ? checked_dtype(*stored, shape) : DType::bf16;
  const int64_t elements = elements_of(shape);
  const View landing = from == dtype_ ? to : reserve(unconverted_, elements * size_of(from));
  if (stored == nullptr) {
    run(ops::Synthesize{from, elements, source_.synthetic(name, shape)}, {landing});
  } else if (stream_) {
    stream_->write(landing, stored->data.get(), elements * size_of(from));
  }
  if (from != dtype_) run(ops::CopyRows::conversion(from, dtype_, elements), {landing, to});
}

int64_t WeightLoader::stack(const std::vector<Part>& parts, const char* suffix,
                            const Shape& row_shape, View to) {
  int64_t rows = 0;
  for (const auto& [name, outputs] : parts) {
    Shape shape = row_shape;
    shape.insert(shape.begin(), outputs);
    load(name + suffix, shape, to.at(rows * elements_of(row_shape) * size_of(dtype_)));
    rows += outputs;
  }
  return rows;
}

View WeightLoader::tensor(const std::string& name, const Shape& shape) {
  const View view = arena_.take(dtype_, elements_of(shape));
  load(name, shape, view);
  return view;
}

Matrix WeightLoader::matrix(const std::vector<Part>& parts, int64_t k, Bias bias) {
  Matrix made{.dtype = dtype_,
              .k = k,
              .w = arena_.take(dtype_, outputs_of(parts) * k),
              .has_bias = bias == Bias::with};
  made.n = stack(parts, ".weight", {k}, made.w);
  if (made.has_bias) stack(parts, ".bias", {}, made.bias = arena_.take(dtype_, made.n));
  return made;
}

Matrix WeightLoader::quantised_matrix(const std::vector<Part>& parts, int64_t k) {
  const View whole = reserve(whole_, outputs_of(parts) * k * size_of(dtype_));
  const int64_t n = stack(parts, ".weight", {k}, whole);
  const Matrix made{.dtype = DType::fp8,
                    .n = n,
                    .k = k,
                    .w = arena_.take(DType::fp8, n * k),
                    .scale = arena_.take(DType::fp32, n)};
  run(ops::QuantiseRows{n, k}, {whole, made.scale, made.w});
  return made;
}

Matrix WeightLoader::padded_matrix(const Part& part, const Shape& row_shape, int64_t n, int64_t k) {
  const int64_t rows = part.second;
  const int64_t cols = elements_of(row_shape);
  const Matrix made{.dtype = dtype_,
                    .n = n,
                    .k = k,
                    .w = arena_.take(dtype_, n * k),
                    .has_bias = true,
                    .bias = arena_.take(dtype_, n),
                    .filled = static_cast<double>(rows * cols) / static_cast<double>(n * k)};
  if (stream_) {
    stream_->fill(made.w, 0, n * k * size_of(dtype_));
    stream_->fill(made.bias, 0, n * size_of(dtype_));
  }
  const View whole = reserve(whole_, rows * cols * size_of(dtype_));
  stack({part}, ".weight", row_shape, whole);
  stack({part}, ".bias", {}, made.bias);
  run(ops::CopyRows{dtype_, dtype_, rows, cols, {cols}, {k}}, {whole, made.w});
  return made;
}

void WeightLoader::fold_gain(Matrix& matrix, View gain) {
  matrix.folded = arena_.take(dtype_, matrix.n * matrix.k);
  run(ops::FoldGain{dtype_, matrix.n, matrix.k}, {matrix.w, gain, matrix.folded});
}

}  // namespace accelbench::models
