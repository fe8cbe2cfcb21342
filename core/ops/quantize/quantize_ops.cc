#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/elementwise/int8_elements.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"
#include "ops/quantize/quantize.h"

namespace ortolan {
namespace {

// Which elements share a scale (input 1) and a zero point (input 2): all, those at one index of an axis, or a block.
class Granularity {
 public:
  // Views that broadcast to `y`.
  struct Aligned {
    Tensor x, scale, zero, y;
  };

  explicit Granularity(const Attributes& attributes)
      : axis_(attributes.Int("axis", 1)), block_(attributes.Int("block_size", 0)) {
    Require(block_ >= 0, "block_size cannot be negative, got {}", block_);
  }

  void Check(Shapes& io) const {
    for (const size_t input : {1, 2}) {
      if (!io.Has(input)) continue;
      Numbers(io.Type(input));
      const Dims& given = io.Shape(input);
      if (MayEqual(Product(given), 1)) continue;
      Dims wanted = io.Shape(0);
      Dim& along = wanted[Axis(io.Rank(0))];
      if (block_ > 0) along = CeilDivide(along, block_);
      if (block_ == 0) wanted = Dims{along};
      Require(MayEqual(given, wanted), "the {} of {} must be a single value or have the shape {}, got {}",
              input == 1 ? "scale" : "zero point", io.In(0), wanted, given);
    }
  }

  // Makes the output.
  Aligned Align(Call& call) const {
    const Tensor& x = call.In(0);
    const Tensor zero = call.Has(2) ? call.In(2) : Tensor::Borrow(DataType::kFloat32, {}, &kZero, nullptr);
    if (block_ == 0 || (call.In(1).size() == 1 && zero.size() == 1)) {
      return {x, AlongAxis(call.In(1), x.rank()), AlongAxis(zero, x.rank()), ElementwiseOutput(call, 1)};
    }
    const int64_t axis = Axis(x.rank()), length = x.shape()[axis], block = std::min(block_, length);
    const int64_t outer = x.SizeOfAxes(0, axis), blocks = CeilDivide(length, block),
                  inner = x.size() / (outer * length);
    const Shape whole = length % block == 0 ? Shape{outer, blocks, block, inner} : Shape{outer, length, inner};
    const auto spread = [&](const Tensor& parameter) {
      if (parameter.size() == 1) return parameter.ViewAs({});
      Tensor by_block = parameter.ViewAs({outer, blocks, 1, inner});
      if (length % block == 0) return by_block;
      // No strides describe a short last block, so each element gets a parameter of its own.
      const Tensor repeated = Dense(call.context(), by_block.BroadcastTo({outer, blocks, block, inner}));
      return repeated.ViewAs({outer, blocks * block, inner}).Sliced(1, 0, length);
    };
    return {Reshaped(call.context(), x, whole), spread(call.In(1)), spread(zero), call.Out(0).ViewAs(whole)};
  }

 private:
  static constexpr float kZero = 0;

  // Published files leave the default axis, 1, on a bias that has a scale for each element.
  int64_t Axis(int64_t rank) const { return rank == 1 && axis_ == 1 ? 0 : NormalizeAxis(axis_, rank); }

  Tensor AlongAxis(const Tensor& parameter, int64_t rank) const {
    if (parameter.size() == 1) return parameter;
    Shape shape(rank - Axis(rank), 1);
    shape[0] = parameter.size();
    return parameter.ViewAs(shape);
  }

  int64_t axis_, block_;
};

struct QuantizeLinear {
  Granularity granularity;
  DataType type, precision;
  bool saturate;

  explicit QuantizeLinear(const Attributes& attributes)
      : granularity(attributes),
        type(attributes.Type("output_dtype", DataType::kUnknown)),
        precision(attributes.Type("precision", DataType::kUnknown)),
        saturate(attributes.Flag("saturate", true)) {
    if (precision != DataType::kUnknown) Floats(precision);
  }

  void Infer(Shapes& io) const {
    io.Out(0).shape = io.In(0).shape;
    const DataType out = io.Has(2) ? io.Type(2) : type == DataType::kUnknown ? DataType::kUint8 : type;
    Require(type == DataType::kUnknown || type == out, "output_dtype is {}, but the zero point is {}", type, out);
    io.Out(0).type = QuantizedType(out);
    Numbers(io.Type(0));
    granularity.Check(io);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    auto [x, scale, zero, y] = granularity.Align(call);
    const DataType division = precision != DataType::kUnknown ? precision : scale.type();
    if (division == DataType::kFloat16 || division == DataType::kBfloat16 || division == DataType::kFloat64) {
      Tensor quotient = call.Temporary(division, y.shape()).Strided(y.shape(), y.strides());
      CombineInto(context, ScalarOp::kDivide, Converted(context, x, division), Converted(context, scale, division),
                  quotient);
      x = std::move(quotient);
      scale = Tensor::Scalar(1.0F);
    }
    Quantize(context, x, scale, zero, y, saturate);
  }
};

struct DequantizeLinear {
  Granularity granularity;
  DataType type;

  explicit DequantizeLinear(const Attributes& attributes)
      : granularity(attributes), type(attributes.Type("output_dtype", DataType::kUnknown)) {}

  void Infer(Shapes& io) const {
    io.Out(0).shape = io.In(0).shape;
    io.Out(0).type = Floats(type == DataType::kUnknown ? io.Type(1) : type);
    Numbers(io.Type(0));
    if (io.Has(2)) Require(io.Type(2) == io.Type(0), "the zero point of {} is {}", io.In(0), io.Type(2));
    granularity.Check(io);
  }

  void Run(Call& call) const {
    auto [x, scale, zero, y] = granularity.Align(call);
    Dequantize(call.context(), x, scale, zero, y);
  }
};

struct DynamicQuantizeLinear {
  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kUint8, io.In(0).shape};
    io.Out(1) = {DataType::kFloat32, Dims()};
    io.Out(2) = {DataType::kUint8, Dims()};
    Require(io.Type(0) == DataType::kFloat32, "needs float32, got {}", io.In(0));
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    // NaN is ignored, or one missing value would spoil all rows.
    const Tensor gapless = x.DenseOrder() ? x : Dense(call.context(), x);
    const QuantParams params = ParamsCovering(RangeWithZero(call.context(), gapless.data<float>(), x.size()));
    Tensor scale = call.Out(1), zero = call.Out(2), y = ElementwiseOutput(call, 1);
    *scale.data<float>() = params.scale;
    *zero.data<uint8_t>() = static_cast<uint8_t>(params.zero);
    Quantize(call.context(), x, scale, zero, y);
  }
};

}  // namespace

Operators QuantizeOps() {
  static constexpr Operator kOperators[] = {
      Define<QuantizeLinear>("QuantizeLinear", {.inputs = {2, 3}, .strided = 1, .halves = Halves::kAsDeclared}),
      Define<DequantizeLinear>("DequantizeLinear", {.inputs = {2, 3}, .strided = 1}),
      Define<DynamicQuantizeLinear>("DynamicQuantizeLinear", {.outputs = 3, .strided = 1}),
  };
  return kOperators;
}

}  // namespace ortolan
