#include <algorithm>

#include "ops/common/family.h"
#include "ops/index/locators.h"
#include "ops/index/runs.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

ScatterReduction ReductionOf(const Attributes& attributes) {
  return attributes.Choice<ScatterReduction>("reduction", "none", {"none", "add", "mul", "max", "min", "mean"});
}

void RequireUpdates(const Shapes& io, size_t input, const Dims& shape) {
  Require(MayEqual(io.Shape(input), shape) && io.Type(input) == io.Type(0), "needs updates of {}, got {}",
          ValueInfo{io.In(0).type, shape}, io.In(input));
}

// A dense output with the elements of input 0, in that input's own memory where nothing else needs it.
Tensor OutputToUpdate(Call& call) {
  if (call.In(0).dense()) {
    if (Tensor same = call.OutInPlace(0, 0)) return same;
  }
  Tensor y = call.Out(0);
  Copy(call.context(), call.In(0), y);
  return y;
}

struct ScatterElements {
  int64_t axis;
  ScatterReduction reduction;

  explicit ScatterElements(const Attributes& attributes)
      : axis(attributes.Int("axis", 0)), reduction(ReductionOf(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    ElementLocator::Check(io, axis);
    RequireUpdates(io, 2, io.Shape(1));
  }

  void Run(Call& call) const {
    const Tensor& updates = call.In(2);
    const Tensor y = OutputToUpdate(call);
    const ElementLocator locator(call, y, axis);
    const int64_t group = updates.SizeOfAxes(NormalizeAxis(axis, y.rank()), y.rank());
    ScatterRuns(call.context(), updates, {1, locator, group}, reduction, y);
  }
};

bool LowerScatter(Patch& patch) {
  return patch.Replace(patch.Op("ScatterElements", patch.Inputs(), patch.attributes()));
}

struct ScatterND {
  ScatterReduction reduction;

  explicit ScatterND(const Attributes& attributes) : reduction(ReductionOf(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    RequireUpdates(io, 2, TupleLocator::ListShape(io, 0));
  }

  void Run(Call& call) const {
    const Tensor y = OutputToUpdate(call);
    const TupleLocator locator(call, y, 0);
    ScatterRuns(call.context(), call.In(2), {locator.length(), locator}, reduction, y);
  }
};

// Writes some steps into a cache of fixed length, from a position of its own for each item of the batch.
struct TensorScatter {
  enum class Mode : uint8_t { kLinear, kCircular };

  int64_t axis;
  Mode mode;

  explicit TensorScatter(const Attributes& attributes)
      : axis(attributes.Int("axis", -2)), mode(attributes.Choice<Mode>("mode", "linear", {"linear", "circular"})) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Dims shape = io.Shape(0);
    const int64_t along = NormalizeAxis(axis, io.Rank(0));
    Require(along != 0, "axis {} is that of the batch", axis);
    const Dim& steps = io.Shape(1, io.Rank(0))[along];
    Require(MayBeAtLeast(shape[along], steps), "the update {} is longer than the cache {}", io.In(1), io.In(0));
    shape[along] = steps;
    RequireUpdates(io, 1, shape);
    if (!io.Has(2)) return;
    RequireIndices(io, 2);
    Require(MayEqual(io.Shape(2, 1)[0], shape[0]), "needs an index for each item of {}, got {}", io.In(0), io.In(2));
  }

  void Run(Call& call) const {
    const Tensor& update = call.In(1);
    const Tensor cache = OutputToUpdate(call);
    const int64_t length = cache.dim(axis), steps = update.dim(axis);
    if (!call.Has(2)) return Copy(call.context(), update, cache.Sliced(axis, 0, steps));
    const std::vector<int64_t> starts = ToIntegers(call.In(2));
    for (int64_t item = 0; item < cache.dim(0); ++item) {
      call.context().CheckStop();
      const int64_t start = mode == Mode::kCircular ? (starts[item] % length + length) % length : starts[item];
      Require(mode == Mode::kCircular || (start >= 0 && start <= length - steps),
              "{} steps from index {} are outside 0..{} of {}", steps, start, length - 1, call.Name(0));
      const Tensor from = update.Sliced(0, item, 1), to = cache.Sliced(0, item, 1);
      const int64_t fitting = std::min(steps, length - start), wrapped = steps - fitting;
      Copy(call.context(), from.Sliced(axis, 0, fitting), to.Sliced(axis, start, fitting));
      if (wrapped > 0) Copy(call.context(), from.Sliced(axis, fitting, wrapped), to.Sliced(axis, 0, wrapped));
    }
  }
};

}  // namespace

Operators ScatterOps() {
  static constexpr Operator kOperators[] = {
      Define<ScatterElements>("ScatterElements", {.inputs = 3, .strided = 0b11, .halves = Halves::kMoves}),
      Decompose("Scatter", LowerScatter, "ScatterElements"),
      Define<ScatterND>("ScatterND", {.inputs = 3, .strided = 1, .halves = Halves::kMoves}),
      Define<TensorScatter>("TensorScatter", {.inputs = {2, 3}, .strided = 0b11, .halves = Halves::kMoves}),
  };
  return kOperators;
}

}  // namespace ortolan
