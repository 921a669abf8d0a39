#pragma once

#include <optional>

#include "backends/pjrt/buffer.hpp"
#include "backends/pjrt/program.hpp"
#include "ops/operand.hpp"

namespace accelbench::pjrt {

/// A run of memory as one array.
struct Region {
  View place;
  Shape shape;
};

/// Regions that programs must take and give whole. Those that share memory then agree on its
/// arrays, and none has to be copied into another shape.
class Layout {
 public:
  using Pieces = Stretches<std::optional<Shape>>;

  /// Unless it meets one that is there.
  void add(const Region& region);
  /// Flat regions, wherever that one has none yet.
  void cover(const Region& region);
  std::vector<Pieces::Piece> in(View place, int64_t bytes) const;

 private:
  std::map<Buffer*, Pieces> buffers_;
};

/// A program, with the memory of its parameters and its results.
class BoundProgram {
 public:
  /// A parameter without a place is given zeros.
  BoundProgram(Target target, const Module& module, std::vector<Region> parameters,
               std::vector<Region> results);

  Arrays arguments(PjrtBuffer::Keep keep, Completions& started) const;
  void run(PjrtBuffer::Keep keep, Completions& started) const;

 private:
  Target target_;
  const Program& program_;
  std::vector<Region> parameters_;
  std::vector<Region> results_;
  std::shared_ptr<Array> zero_;
};

/// Turns reads and writes of memory into the values of one module. What is read before it is
/// written becomes a parameter, and what is written and kept becomes a result. The text does not
/// depend on where things lie, so equal work shares a program.
class Trace {
 public:
  explicit Trace(const Layout& layout) : layout_(layout) {}

  ModuleWriter& hlo() { return hlo_; }

  Tensor read(View place, const Shape& shape);
  void write(View place, const Tensor& value);
  // For a matrix whose rows lie apart.
  Tensor read(View place, const Shape& shape, ops::Rows rows);
  void write(View place, const Tensor& value, ops::Rows rows);

  /// A long run of elements, cut where the layout cuts it.
  std::vector<Region> regions_of(View place, Element element, int64_t count) const;
  /// A zero that the compiler cannot see.
  Tensor hidden_zero(Element element);
  /// What is made of these bytes from now on is made afresh, and not kept from earlier.
  void set_apart(View place, const Shape& shape);

  /// Whatever has been written there at the end is a result.
  void keep(View place, int64_t bytes);
  /// With `donates`, a result takes the memory of the parameter that it replaces.
  BoundProgram compile(const Target& target, const std::string& name, bool donates);

 private:
  struct Content {
    /// Empty if it has not been touched.
    Tensor value;
    bool is_written = false;
  };

  void take_parameter(const Region& region);

  const Layout& layout_;
  ModuleWriter hlo_;
  std::map<Buffer*, Stretches<Content>> memory_;
  std::vector<Region> parameters_;
  std::vector<std::pair<View, int64_t>> kept_;
};

}  // namespace accelbench::pjrt
