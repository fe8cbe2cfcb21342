#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/norm/normalize.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// LayerNormalization, or RMSNormalization when not `centered`.
struct RowNorm {
  int64_t axis;
  float epsilon;
  DataType stash_type;
  bool centered;

  RowNorm(const Attributes& attributes, bool centered)
      : axis(attributes.Int("axis", -1)),
        epsilon(attributes.Float("epsilon", 1e-5F)),
        stash_type(attributes.Type("stash_type", DataType::kFloat32)),
        centered(centered) {
    Require(IsFloat(stash_type), "stash_type must be a floating-point type, got {}", stash_type);
  }

  void Infer(Shapes& io) const {
    io.Out(1).type = stash_type;
    io.Out(2).type = stash_type;
    io.Out(0).shape = io.In(0).shape;
    io.Out(0).type = centered ? CommonFloatType(io, 0, 0) : CommonFloatType(io, 1, 1);
    Dims shape = io.Shape(0);
    std::fill(shape.begin() + NormalizeAxis(axis, io.Rank(0)), shape.end(), 1);
    io.Out(1).shape = shape;
    io.Out(2).shape = std::move(shape);
    for (size_t input = 0; input < io.InputCount(); ++input) {
      if (!io.Has(input)) continue;
      CommonFloatType(io, input, input);
      Require(MayBroadcastTo(io.Shape(input), io.Shape(0)), "the {} {} does not broadcast to the input's shape {}",
              input == 1 ? "scale" : "bias", io.Shape(input), io.Shape(0));
    }
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const DataType type = call.In(0).type();
    Tensor y = type == call.OutType(0) ? call.OutInPlace(0, 0) : call.Temporary(type, call.OutShape(0));
    if (!y) y = call.Out(0);
    const Tensor& x = call.In(0);
    const int64_t first = NormalizeAxis(axis, x.rank());
    const int64_t rows = x.SizeOfAxes(0, first), columns = x.SizeOfAxes(first, x.rank());
    Tensor statistics[2];
    for (size_t output = 1; output < 3; ++output) {
      if (call.Wants(output)) statistics[output - 1] = call.Temporary(type, call.OutShape(output));
    }
    // The scale and the bias are one row, unless either differs between rows.
    const auto varies = [&](size_t input) {
      const int64_t leading = call.Has(input) ? first - (x.rank() - call.In(input).rank()) : 0;
      return leading > 0 && call.In(input).SizeOfAxes(0, leading) != 1;
    };
    const bool one_row = !varies(1) && !varies(2);
    const auto spread = [&](size_t input) {
      if (!call.Has(input)) return Tensor();
      Tensor values = Converted(context, call.In(input), type);
      if (one_row && values.size() == columns) return values;
      Shape shape = x.shape();
      if (one_row) std::fill_n(shape.begin(), first, 1);
      return Dense(context, values.BroadcastTo(shape));
    };
    const Tensor scale = spread(1), bias = spread(2);
    Dispatch<float, double>(type, [&]<class T> {
      const auto data = [](auto& tensor) { return tensor ? tensor.template data<T>() : nullptr; };
      Normalize<T>(context, {data(x), data(y), rows, columns, data(scale), data(bias), one_row ? 0 : columns,
                             data(statistics[0]), data(statistics[1])});
    });
    if (type != call.OutType(0)) call.Set(0, y);
    call.Set(1, statistics[0]);
    call.Set(2, statistics[1]);
  }

  template <class T>
  struct Rows {
    const T* x;
    T* y;
    int64_t count, columns;
    const T *scale, *bias;
    int64_t parameter_step;  // From one row's scale and bias to the next one's.
    T *mean, *inverse_deviation;
  };

  template <class T>
  void Normalize(const Context& context, const Rows<T>& rows) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rows.parameter_step == 0 && rows.columns > 0) {
        return NormalizeRows(context, {rows.x, rows.y, rows.count, rows.columns, epsilon, centered, rows.scale,
                                       rows.bias, rows.mean, rows.inverse_deviation});
      }
    }
    const auto columns = static_cast<double>(rows.columns);
    context.ParallelFor(rows.count, 30 + 6 * columns, [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        const T* x = rows.x + row * rows.columns;
        double sum = 0, squares = 0;
        for (int64_t i = 0; centered && i < rows.columns; ++i) sum += x[i];
        const double mean = sum / columns;
        for (int64_t i = 0; i < rows.columns; ++i) squares += (x[i] - mean) * (x[i] - mean);
        const double factor = 1 / std::sqrt(squares / columns + epsilon);
        if (rows.mean != nullptr) rows.mean[row] = static_cast<T>(mean);
        if (rows.inverse_deviation != nullptr) rows.inverse_deviation[row] = static_cast<T>(factor);
        for (int64_t i = 0, at = row * rows.parameter_step; i < rows.columns; ++i, ++at) {
          const double scaled = (x[i] - mean) * factor * rows.scale[at];
          rows.y[row * rows.columns + i] = static_cast<T>(rows.bias != nullptr ? scaled + rows.bias[at] : scaled);
        }
      }
    });
  }
};

bool LowerMeanVarianceNormalization(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const Wire input = patch.In(0);
  const Wire x = AtLeastFloat32(input);
  // Before opset 9 it was an experimental operator, with two switches in place of the axes.
  const Shape usual_axes = attributes.Flag("across_channels") ? Shape{0, 1, 2, 3} : Shape{0, 2, 3};
  const Wire axes =
      attributes.Has("axes") ? patch.Constant(Tensor::Vector(attributes.Ints("axes"))) : patch.Ints(usual_axes);
  const Wire apart = x - patch.Op("ReduceMean", {x, axes});
  if (!attributes.Flag("normalize_variance", true)) return patch.Replace(InTypeOf(apart, input));
  const Wire deviation = patch.Op("Sqrt", {patch.Op("ReduceMean", {apart * apart, axes})});
  return patch.Replace(InTypeOf(apart / (deviation + attributes.Float("epsilon", 1e-9F)), input));
}

}  // namespace

Operators LayerNormOps() {
  static constexpr Operator kOperators[] = {
      Define<RowNorm, true>("LayerNormalization", {.inputs = {2, 3}, .outputs = {1, 3}, .widen = Widen::kFloats}),
      Define<RowNorm, false>("RMSNormalization", {.inputs = 2, .widen = Widen::kFloats}),
      Decompose("MeanVarianceNormalization", LowerMeanVarianceNormalization,
                "Add Cast CastLike Div Mul ReduceMean Sqrt Sub"),
  };
  return kOperators;
}

}  // namespace ortolan
