#include <algorithm>

#include "ops/common/family.h"
#include "ops/index/locators.h"
#include "ops/index/runs.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

struct Gather {
  int64_t axis;

  explicit Gather(const Attributes& attributes) : axis(attributes.Int("axis", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    RequireIndices(io, 1);
    const Dims &data = io.Shape(0), &indices = io.Shape(1);
    const Dim* along = data.begin() + NormalizeAxis(axis, io.Rank(0));
    Dims shape(data.begin(), along);
    shape.append(indices.begin(), indices.end());
    shape.append(along + 1, data.end());
    io.Out(0).shape = std::move(shape);
  }

  void Propagate(Shapes& io) const {
    const std::optional<Shape> shape = FollowedShape(io, 0);
    if (!shape || !io.HasContents(0) || !io.HasContents(1)) return;
    const int64_t along = NormalizeAxis(axis, io.Rank(0)), size = io.Known(io.Shape(0)[along]);
    std::vector<int64_t> positions = io.Ints(1);
    for (int64_t& index : positions) {
      if (index < -size || index >= size) return;  // An error only if the node is ever run.
      if (index < 0) index += size;
    }
    PropagateView(io, 0, [&](const Tensor& x) {
      Tensor y(x.type(), *shape);
      GatherSlices(Context(), x, along, positions, y);
      return y;
    });
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor& x = call.In(0);
    const int64_t along = NormalizeAxis(axis, x.rank()), size = x.dim(along);
    // One index, such as that of the keys among packed heads, needs only a view.
    if (call.In(1).size() == 1 && x.aligned()) {
      const int64_t position = Position(ToInteger(call.In(1)), size, call.Name(0));
      return call.Set(0, x.Sliced(along, position, 1).ViewAs(call.OutShape(0)));
    }
    const Tensor indices = Converted(context, call.In(1), DataType::kInt64);
    const Scratch<int64_t> scratch(context, indices.size());
    const std::span positions(scratch.data(), indices.size());
    std::transform(indices.values<int64_t>().begin(), indices.values<int64_t>().end(), positions.begin(),
                   [size, name = call.Name(0)](int64_t index) { return Position(index, size, name); });
    GatherSlices(context, Dense(context, x), along, positions, call.Out(0));
  }
};

struct GatherElements {
  int64_t axis;

  explicit GatherElements(const Attributes& attributes) : axis(attributes.Int("axis", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {io.In(0).type, io.In(1).shape};
    ElementLocator::Check(io, axis);
  }

  void Run(Call& call) const {
    const ElementLocator locator(call, call.In(0), axis);
    GatherRuns(call.context(), call.In(0), {1, locator}, call.Out(0));
  }
};

struct GatherND {
  int64_t batch_axes;

  explicit GatherND(const Attributes& attributes) : batch_axes(attributes.Int("batch_dims", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    io.Out(0).shape = TupleLocator::ListShape(io, batch_axes);
  }

  void Run(Call& call) const {
    const TupleLocator locator(call, call.In(0), batch_axes);
    GatherRuns(call.context(), call.In(0), {locator.length(), locator}, call.Out(0));
  }
};

// Reverses the first steps of each sequence of a batch.
struct ReverseSequence {
  int64_t batch_axis, time_axis;

  explicit ReverseSequence(const Attributes& attributes)
      : batch_axis(attributes.Int("batch_axis", 1)), time_axis(attributes.Int("time_axis", 0)) {
    Require((batch_axis == 0 || batch_axis == 1) && time_axis == 1 - batch_axis,
            "batch_axis and time_axis must be 0 and 1 in some order, got {} and {}", batch_axis, time_axis);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    RequireIndices(io, 1);
    Require(io.Rank(0) >= 2, "needs a batch axis and a time axis, got {}", io.In(0));
    Require(MayEqual(io.Shape(1, 1)[0], io.Shape(0)[batch_axis]), "needs a length for each sequence of {}, got {}",
            io.In(0), io.In(1));
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const std::vector<int64_t> lengths = ToIntegers(call.In(1));
    for (const int64_t length : lengths) {
      Require(length >= 0 && length <= x.dim(time_axis), "length {} is outside 0..{} of {}", length, x.dim(time_axis),
              call.Name(0));
    }
    const int64_t columns = x.dim(1), slice = x.stride(1), time_stride = x.stride(time_axis);
    const auto locate = [&](int64_t run, std::span<int64_t> offsets) {
      for (int64_t& offset : offsets) {
        const int64_t place[] = {run / columns, run % columns};
        const int64_t length = lengths[place[batch_axis]], time = place[time_axis];
        offset = run++ * slice + (time < length ? (length - 1 - 2 * time) * time_stride : 0);
      }
    };
    GatherRuns(call.context(), x, {slice, locate}, call.Out(0));
  }
};

}  // namespace

Operators GatherOps() {
  static constexpr Operator kOperators[] = {
      Define<Gather>("Gather", {.inputs = 2, .strided = 1, .halves = Halves::kMoves}),
      Define<GatherElements>("GatherElements", {.inputs = 2, .strided = Traits::kAllInputs, .halves = Halves::kMoves}),
      Define<GatherND>("GatherND", {.inputs = 2, .halves = Halves::kMoves}),
      Define<ReverseSequence>("ReverseSequence", {.inputs = 2}),
  };
  return kOperators;
}

}  // namespace ortolan
