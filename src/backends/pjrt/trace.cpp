#include "backends/pjrt/trace.hpp"

#include "core/error.hpp"

namespace accelbench::pjrt {
namespace {

/// Where the rows of a matrix lie.
class Spacing {
 public:
  Spacing(const Shape& shape, ops::Rows rows)
      : shape_(shape), rows_(rows), group_(std::min<int64_t>(rows.group, shape.sizes[0])) {}

  /// Its dense parts, if there are only a few, each with its offset in bytes.
  std::vector<std::pair<int64_t, Shape>> runs() const {
    constexpr int64_t kMostRuns = 16;
    const auto [count, cols] = std::pair(shape_.sizes[0], shape_.sizes[1]);
    const int64_t run = rows_.stride == cols ? group_ : 1;
    if (run == count || (run == group_ && rows_.group_stride == run * cols)) return {{0, shape_}};
    std::vector<std::pair<int64_t, Shape>> found;
    for (int64_t row = 0; count <= kMostRuns * run && row < count; row += run) {
      found.emplace_back(rows_.offset(row) * size_of(shape_.element),
                         Shape{shape_.element, {std::min(run, count - row), cols}});
    }
    return found;
  }

  int64_t extent() const { return rows_.extent(shape_.sizes[0], shape_.sizes[1]); }

  /// Each row's first element.
  Tensor starts(ModuleWriter& hlo) const {
    if (extent() > INT32_MAX)
      throw Unsupported("rows that lie apart must span under 2^31 elements");
    const Tensor row = hlo.iota({Element::i32, {shape_.sizes[0]}}, 0);
    const auto group = static_cast<double>(group_);
    return row / group * static_cast<double>(rows_.group_stride) +
           row % group * static_cast<double>(rows_.stride);
  }

 private:
  Shape shape_;
  ops::Rows rows_;
  int64_t group_;
};

}  // namespace

std::vector<Layout::Pieces::Piece> Layout::in(View place, int64_t bytes) const {
  const auto found = buffers_.find(place.buffer);
  return (found != buffers_.end() ? found->second.in(place.offset, bytes)
                                  : Pieces().in(place.offset, bytes));
}

void Layout::add(const Region& region) {
  const auto& [place, shape] = region;
  if (std::ranges::none_of(in(place, shape.bytes()),
                           [](const Pieces::Piece& piece) { return piece.content.has_value(); }))
    buffers_[place.buffer].put({place.offset, shape.bytes(), shape});
}

void Layout::cover(const Region& region) {
  constexpr int64_t kLongest = 1 << 30;
  const Element element = region.shape.element;
  for (const Pieces::Piece& piece : in(region.place, region.shape.bytes())) {
    for (int64_t first = piece.first; !piece.content && first < piece.end(); first += kLongest) {
      add({{region.place.buffer, first},
           {element, {std::min(kLongest, piece.end() - first) / size_of(element)}}});
    }
  }
}

BoundProgram::BoundProgram(Target target, const Module& module, std::vector<Region> parameters,
                           std::vector<Region> results)
    : target_(std::move(target)),
      program_(Programs::of(target_, module)),
      parameters_(std::move(parameters)),
      results_(std::move(results)) {
  constexpr int64_t kZero = 0;
  for (const auto& [place, shape] : parameters_) {
    if (place.buffer == nullptr) zero_ = Array::holding(target_, shape, &kZero);
  }
}

Arrays BoundProgram::arguments(PjrtBuffer::Keep keep, Completions& started) const {
  Arrays arrays;
  for (const auto& [place, shape] : parameters_) {
    arrays.push_back(place.buffer == nullptr
                         ? zero_
                         : PjrtBuffer::of(place).array_at(place.offset, shape, keep, started));
  }
  return arrays;
}

void BoundProgram::run(PjrtBuffer::Keep keep, Completions& started) const {
  const Arrays given = arguments(keep, started);
  // The old arrays go first, so that the results can have their memory.
  for (const auto& [place, shape] : results_)
    PjrtBuffer::of(place).fill(place.offset, kPoisonByte, shape.bytes());
  const Arrays made = program_.run(target_, given, started);
  for (size_t i = 0; i < results_.size(); ++i)
    PjrtBuffer::of(results_[i].place).bind(results_[i].place.offset, made[i]);
}

void Trace::take_parameter(const Region& region) {
  const auto& [place, shape] = parameters_.emplace_back(region);
  const Tensor value = hlo_.parameter(shape);
  Stretches<Content>& memory = memory_[place.buffer];
  for (const auto& piece : memory.in(place.offset, shape.bytes())) {
    if (!piece.content.value)
      memory.put({piece.first, piece.bytes, {value}, piece.first - place.offset});
  }
}

Tensor Trace::read(View place, const Shape& shape) {
  Stretches<Content>& memory = memory_[place.buffer];
  for (const auto& laid : layout_.in(place, shape.bytes())) {
    for (const auto& gap : memory.in(laid.first, laid.bytes)) {
      if (gap.content.value) continue;
      if (laid.content) {
        take_parameter({{place.buffer, laid.first - laid.skipped}, *laid.content});
        break;
      }
      take_parameter({{place.buffer, gap.first}, shape.part(gap.first - place.offset, gap.bytes)});
    }
  }
  std::vector<Excerpt> parts;
  for (const auto& piece : memory.in(place.offset, shape.bytes()))
    parts.push_back({piece.content.value, piece.skipped, piece.bytes});
  return assemble(parts, shape);
}

void Trace::write(View place, const Tensor& value) {
  memory_[place.buffer].put({place.offset, value.shape.bytes(), {value, true}});
}

Tensor Trace::read(View place, const Shape& shape, ops::Rows rows) {
  const auto [count, cols] = std::pair(shape.sizes[0], shape.sizes[1]);
  if (rows.stride == 0 && rows.group > 1 && count % rows.group == 0) {
    const int64_t distinct = count / rows.group;
    const Tensor once = read(place, {shape.element, {distinct, cols}}, {rows.group_stride});
    return reshape(broadcast(once, {distinct, rows.group, cols}, {0, 2}), shape.sizes);
  }
  const Spacing spacing(shape, rows);
  Tensors parts;
  for (const auto& [offset, run] : spacing.runs()) parts.push_back(read(place.at(offset), run));
  if (!parts.empty()) return concatenate(parts, 0);
  return gather(read(place, {shape.element, {spacing.extent()}}), spacing.starts(hlo_), cols);
}

void Trace::write(View place, const Tensor& value, ops::Rows rows) {
  const Spacing spacing(value.shape, rows);
  int64_t row = 0;
  for (const auto& [offset, run] : spacing.runs()) {
    write(place.at(offset), slice(value, 0, row, row + run.sizes[0]));
    row += run.sizes[0];
  }
  if (row > 0) return;
  // The first and the last row are replaced, and may never have been written.
  const Element element = value.shape.element;
  const int64_t cols = value.sizes()[1];
  const Tensor between =
      read(place.at(cols * size_of(element)), {element, {spacing.extent() - 2 * cols}});
  write(place, scatter(pad(between, 0, cols, cols), spacing.starts(hlo_), value));
}

std::vector<Region> Trace::regions_of(View place, Element element, int64_t count) const {
  std::vector<Region> regions;
  for (const auto& piece : layout_.in(place, count * size_of(element))) {
    const bool is_whole =
        piece.content && piece.content->bytes() == piece.bytes && piece.content->element == element;
    regions.push_back(
        {{place.buffer, piece.first},
         is_whole ? *piece.content : Shape{element, {piece.bytes / size_of(element)}}});
  }
  return regions;
}

Tensor Trace::hidden_zero(Element element) {
  return hlo_.parameter(parameters_.emplace_back(Region{{}, {element}}).shape);
}

void Trace::set_apart(View place, const Shape& shape) {
  const Tensor apart = barrier({read(place, shape)}).front();
  Stretches<Content>& memory = memory_[place.buffer];
  for (const auto& piece : memory.in(place.offset, shape.bytes())) {
    memory.put(
        {piece.first, piece.bytes, {apart, piece.content.is_written}, piece.first - place.offset});
  }
}

void Trace::keep(View place, int64_t bytes) {
  // One value may fill several operands.
  if (kept_.empty() || kept_.back().first.at(kept_.back().second) != place)
    kept_.emplace_back(place, 0);
  kept_.back().second += bytes;
}

BoundProgram Trace::compile(const Target& target, const std::string& name, bool donates) {
  std::vector<Region> results;
  Tensors values;
  std::map<size_t, size_t> donations;
  const auto give = [&](const Region& region) {
    values.push_back(read(region.place, region.shape));
    memory_[region.place.buffer].put({region.place.offset, region.shape.bytes(), {values.back()}});
    const auto replaced = std::ranges::find_if(parameters_, [&](const Region& each) {
      return each.place == region.place && each.shape == region.shape;
    });
    if (donates && replaced != parameters_.end())
      donations[replaced - parameters_.begin()] = results.size();
    results.push_back(region);
  };
  // The latest first, so that no value is cut where an earlier one ended.
  for (auto each = kept_.rbegin(); each != kept_.rend(); ++each) {
    const auto& [place, bytes] = *each;
    for (const auto& laid : layout_.in(place, bytes)) {
      for (const auto& piece : memory_[place.buffer].in(laid.first, laid.bytes)) {
        if (!piece.content.is_written) continue;
        if (laid.content) {
          give({{place.buffer, laid.first - laid.skipped}, *laid.content});
          break;
        }
        give({{place.buffer, piece.first},
              piece.content.value.shape.part(piece.skipped, piece.bytes)});
      }
    }
  }
  // A module must have a result.
  if (values.empty()) return {target, hlo_.finish(name, {hlo_.full({}, 0)}), parameters_, {}};
  return {target, hlo_.finish(name, values, donations), parameters_, results};
}

}  // namespace accelbench::pjrt
