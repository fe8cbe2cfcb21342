// Operators that need whole lines: norms, softmax, reductions and running sums.

#include "providers/cuda/kernels/rows.h"

#include <algorithm>
#include <numeric>

#include "ops/shape/layout.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

struct Softmax : DeviceCode {
  int64_t axis;
  bool logarithm;

  Softmax(const Node& node, bool logarithm) : axis(node.attributes.Int("axis", -1)), logarithm(logarithm) {}

  void Run(Step& step) const override {
    const int64_t along = NormalizeAxis(axis, step.In(0).rank());
    Shape order = MemoryOrder(step.In(0));
    std::ranges::stable_partition(order, [&](int64_t each) { return each != along; });
    const Tensor x = DenseInOrder(step.stream(), step.In(0), order);
    const Rows rows = {x.type(), x.raw(), step.OutInOrder(0, order).raw(), x.size() / x.dim(along), x.dim(along)};
    step.stream().Start(SoftmaxProblem{rows, logarithm});
  }
};

struct Norm : DeviceCode {
  int64_t axis;
  float epsilon;
  bool centered;

  Norm(const Node& node, bool centered)
      : axis(node.attributes.Int("axis", -1)), epsilon(node.attributes.Float("epsilon", 1e-5F)), centered(centered) {
    Require(!node.Wants(1) && !node.Wants(2), "its CUDA kernel gives no statistics");
    const std::optional<Dims>& shape = node.In(0)->info.shape;
    const int64_t row_axes = axis < 0 ? -axis : shape ? std::ssize(*shape) - axis : 0;
    for (size_t input = 1; input < node.InputCount(); ++input) {
      const std::optional<Dims>& sizes = node.In(input)->info.shape;
      const auto leading = [&] { return std::span(*sizes).first(std::max<int64_t>(std::ssize(*sizes) - row_axes, 0)); };
      Require(sizes && Product(leading()) == 1, "its CUDA kernel needs one scale and one bias for all rows");
    }
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const DataType type = step.In(0).type() == step.In(1).type() ? step.In(0).type() : DataType::kFloat32;
    const Tensor x = Dense(stream, Converted(stream, step.In(0), type));
    const int64_t first = NormalizeAxis(axis, x.rank()), length = x.SizeOfAxes(first, x.rank());
    Shape row = x.shape();
    std::fill_n(row.begin(), first, 1);
    const auto spread = [&](size_t input) {
      return step.Has(input) ? Dense(stream, Converted(stream, step.In(input), type).BroadcastTo(row)) : Tensor();
    };
    const Tensor scale = spread(1), bias = spread(2);
    Tensor y = type == step.OutType(0) ? step.Out(0) : step.Temporary(type, x.shape());
    stream.Start(
        NormProblem{{type, x.raw(), y.raw(), x.size() / length, length}, centered, epsilon, scale.raw(), bias.raw()});
    step.Set(0, Converted(stream, y, step.OutType(0)));
  }
};

// `reduced` has a flag for each axis. Where those axes lie side by side in memory, nothing is copied.
void ReduceAxes(Step& step, ReduceProblem::Kind kind, const Shape& reduced) {
  const Tensor& given = step.In(0);
  const auto is_reduced = [&](int64_t axis) { return reduced[axis] != 0 && given.dim(axis) != 1; };
  Shape order = MemoryOrder(given), kept = given.shape();
  const auto first = std::ranges::find_if(order, is_reduced);
  const auto rest = std::stable_partition(first, order.end(), is_reduced);
  const Tensor x = DenseInOrder(step.stream(), given, order), lines = x.Permuted(order);
  for (int64_t axis = 0; axis < x.rank(); ++axis) kept[axis] = reduced[axis] != 0 ? 1 : kept[axis];
  Tensor y = step.Temporary(x.type(), kept, order);
  const int64_t begin = first - order.begin(), end = rest - order.begin();
  step.stream().Start(ReduceProblem{{x.type(), x.raw(), y.raw(), lines.SizeOfAxes(0, begin),
                                     lines.SizeOfAxes(begin, end), lines.SizeOfAxes(end, x.rank())},
                                    kind});
  step.Set(0, Reshaped(step.stream(), y, step.OutShape(0)));
}

struct Reduce : DeviceCode {
  ReduceProblem::Kind kind;
  bool no_axes_means_none;

  Reduce(const Node& node, ReduceProblem::Kind kind)
      : kind(kind), no_axes_means_none(node.attributes.Flag("noop_with_empty_axes")) {
    Require(node.In(0)->info.type != DataType::kBool, "it has no CUDA kernel for bool");
  }

  void Run(Step& step) const override {
    const std::vector<int64_t> axes = step.Has(1) ? ToIntegers(step.In(1)) : std::vector<int64_t>();
    Shape reduced(step.In(0).rank(), axes.empty() && !no_axes_means_none);
    for (const int64_t axis : axes) reduced[NormalizeAxis(axis, step.In(0).rank())] = 1;
    ReduceAxes(step, kind, reduced);
  }
};

struct GlobalPool : DeviceCode {
  ReduceProblem::Kind kind;

  GlobalPool(const Node& /*node*/, ReduceProblem::Kind kind) : kind(kind) {}

  void Run(Step& step) const override {
    Shape reduced(step.In(0).rank(), 1);
    reduced[0] = reduced[1] = 0;
    ReduceAxes(step, kind, reduced);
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

DeviceOperators RowOperators() {
  constexpr Needs kFloats = {.floats = true}, kAxes = {.on_host = 0b10};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Softmax, false>("Softmax", kFloats),
      Implement<Softmax, true>("LogSoftmax", kFloats),
      Implement<Norm, true>("LayerNormalization", kFloats),
      Implement<Norm, false>("RMSNormalization", kFloats),
      Implement<Reduce, ReduceProblem::kSum>("ReduceSum", kAxes),
      Implement<Reduce, ReduceProblem::kMean>("ReduceMean", kAxes),
      Implement<Reduce, ReduceProblem::kMax>("ReduceMax", kAxes),
      Implement<Reduce, ReduceProblem::kMin>("ReduceMin", kAxes),
      Implement<Reduce, ReduceProblem::kL2>("ReduceL2", {.floats = true, .on_host = 0b10}),
      Implement<GlobalPool, ReduceProblem::kMean>("GlobalAveragePool", kFloats),
      Implement<GlobalPool, ReduceProblem::kMax>("GlobalMaxPool", kFloats),
      Implement<CumSum>("CumSum", kAxes),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
