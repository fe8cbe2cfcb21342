// Reductions and running sums.

#include "providers/cuda/ops/reduce.h"

#include <algorithm>
#include <numeric>

#include "base/integer.h"
#include "ops/shape/layout.h"
#include "providers/cuda/kernels/rows.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

// A block takes up to 32 neighbouring lines. Few long lines are cut into parts, so that every multiprocessor has work.
int64_t PartsFor(const Lines& lines) {
  constexpr int64_t kLinesPerBlock = 32, kEnoughBlocks = 1024, kLeastValuesPerBlock = 8192;
  const int64_t blocks = lines.outer * CeilDivide(lines.inner, kLinesPerBlock);
  const int64_t values = lines.length * std::min(lines.inner, kLinesPerBlock);
  return std::max<int64_t>(std::min(kEnoughBlocks / blocks, values / kLeastValuesPerBlock), 1);
}

// Each pass folds the outermost axes that lie side by side in memory, and keeps a wide result for the next. `problem`
// says what the first pass does to a term, and the last to a total.
Tensor Fold(Stream& stream, const Tensor& given, const Shape& axes, ReduceProblem problem, Tensor centers = {}) {
  const DataType wide = IsFloat(given.type()) ? DataType::kFloat32 : DataType::kInt64;
  const Shape order = MemoryOrder(given);
  Shape kept = given.shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  if (ElementCount(kept) == 0) return {given.type(), kept, stream.arena()};
  const Shape goal = given.Strided(kept, given.strides()).Permuted(order).shape();
  Tensor x = Dense(stream, given.Permuted(order));
  for (bool last = false; !last;) {
    Shape shape = x.shape();
    int64_t begin = std::ranges::mismatch(shape, goal).in1 - shape.begin(), end = begin;
    for (; end < x.rank() && goal[end] == 1; ++end) shape[end] = 1;
    ReduceProblem pass = problem;
    pass.lines = {
        x.type(), x.raw(), nullptr, x.SizeOfAxes(0, begin), x.SizeOfAxes(begin, end), x.SizeOfAxes(end, x.rank())};
    if (centers) {
      centers = Dense(stream, centers.Permuted(order).BroadcastTo(shape));
      pass.centers = centers.data<float>();
    }
    if (pass.lines.outer * pass.lines.inner > 0) pass.parts = PartsFor(pass.lines);
    if (pass.parts > 1) shape[begin] = pass.parts;
    last = shape == goal;
    if (!last) pass.wide = true, pass.divisor = 1, pass.root = false;
    Tensor y(pass.wide ? wide : x.type(), shape, stream.arena());
    pass.lines.y = y.raw();
    stream.Start(pass);
    x = std::move(y);
    centers = {};
    problem.squares = false;
  }
  return x.Strided(kept, DenseStrides(kept, order));
}

int64_t CountAlong(const Tensor& x, const Shape& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= x.dim(axis);
  return std::max<int64_t>(count, 1);
}

void SetReduced(Step& step, const Shape& axes, Statistic statistic) {
  Stream& stream = step.stream();
  const Tensor y = Converted(stream, Reduced(stream, step.In(0), axes, statistic), step.OutType(0));
  step.Set(0, Reshaped(stream, y, step.OutShape(0)));
}

struct Reduce : DeviceCode {
  Statistic statistic;
  bool no_axes_means_none;

  Reduce(const Node& node, Statistic statistic)
      : statistic(statistic), no_axes_means_none(node.attributes.Flag("noop_with_empty_axes")) {
    Require(node.In(0)->info.type != DataType::kBool, "it has no CUDA kernel for bool");
  }

  void Run(Step& step) const override {
    const int64_t rank = step.In(0).rank();
    const std::vector<int64_t> given = step.Has(1) ? ToIntegers(step.In(1)) : std::vector<int64_t>();
    Shape axes;
    for (int64_t axis = 0; axis < rank; ++axis) {
      const auto names_it = [&](int64_t each) { return NormalizeAxis(each, rank) == axis; };
      if (given.empty() ? !no_axes_means_none : std::ranges::any_of(given, names_it)) axes.push_back(axis);
    }
    SetReduced(step, axes, statistic);
  }
};

struct GlobalPool : DeviceCode {
  Statistic statistic;

  GlobalPool(const Node& /*node*/, Statistic statistic) : statistic(statistic) {}

  void Run(Step& step) const override {
    Shape axes(step.In(0).rank() - 2);
    std::iota(axes.begin(), axes.end(), 2);
    SetReduced(step, axes, statistic);
  }
};

struct CumSum : DeviceCode {
  bool exclusive, reverse;

  explicit CumSum(const Node& node)
      : exclusive(node.attributes.Flag("exclusive")), reverse(node.attributes.Flag("reverse")) {}

  void Run(Step& step) const override {
    const Tensor x = Dense(step.stream(), step.In(0));
    const int64_t axis = NormalizeAxis(ToInteger(step.In(1)), x.rank());
    const Lines lines = {
        x.type(), x.raw(), step.Out(0).raw(), x.SizeOfAxes(0, axis), x.dim(axis), x.SizeOfAxes(axis + 1, x.rank())};
    step.stream().Start(CumulativeSumProblem{lines, exclusive, reverse});
  }
};

}  // namespace

Tensor Reduced(Stream& stream, const Tensor& x, const Shape& axes, Statistic statistic) {
  using enum Statistic;
  return Fold(stream, x, axes,
              {.fold = statistic == kMax   ? ReduceProblem::kMax
                       : statistic == kMin ? ReduceProblem::kMin
                                           : ReduceProblem::kSum,
               .divisor = statistic == kMean ? CountAlong(x, axes) : 1,
               .squares = statistic == kSumOfSquares || statistic == kL2,
               .root = statistic == kL2});
}

Moments MomentsOf(Stream& stream, const Tensor& x, const Shape& axes) {
  ReduceProblem problem{.fold = ReduceProblem::kSum, .wide = true, .divisor = CountAlong(x, axes)};
  const Tensor mean = Fold(stream, x, axes, problem);
  problem.squares = true;
  return {Dense(stream, mean), Dense(stream, Fold(stream, x, axes, problem, mean))};
}

DeviceOperators ReductionOperators() {
  constexpr Needs kFloats = {.floats = true}, kAxes = {.on_host = 0b10}, kBoth = {.floats = true, .on_host = 0b10};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Reduce, Statistic::kSum>("ReduceSum", kAxes),
      Implement<Reduce, Statistic::kMean>("ReduceMean", kAxes),
      Implement<Reduce, Statistic::kMax>("ReduceMax", kAxes),
      Implement<Reduce, Statistic::kMin>("ReduceMin", kAxes),
      Implement<Reduce, Statistic::kSumOfSquares>("ReduceSumSquare", kBoth),
      Implement<Reduce, Statistic::kL2>("ReduceL2", kBoth),
      Implement<GlobalPool, Statistic::kMean>("GlobalAveragePool", kFloats),
      Implement<GlobalPool, Statistic::kMax>("GlobalMaxPool", kFloats),
      Implement<CumSum>("CumSum", kAxes),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
