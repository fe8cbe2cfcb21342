#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/math/elementwise.h"
#include "ops/random/generator.h"

namespace ortolan {
namespace {

constexpr int64_t kBlock = 512;

// Fills a dense tensor of any type. draw(first, count, values) makes a block; there is room for one value more.
void FillByBlocks(const Context& context, Tensor y, FunctionRef<void(int64_t, int64_t, double*)> draw) {
  context.ParallelFor(CeilDivide(y.size(), kBlock), 10.0 * kBlock, [&](Chunk chunk) {
    for (int64_t first = chunk.begin * kBlock; first < chunk.end * kBlock; first += kBlock) {
      const int64_t count = std::min(kBlock, y.size() - first);
      double values[kBlock + 1];
      draw(first, count, values);
      Convert(DataType::kFloat64, values, y.type(), y.raw() + first * SizeOf(y.type()), count);
    }
  });
}

struct Random {
  enum Distribution : uint8_t { kUniform, kNormal };
  enum Size : uint8_t { kFromAttribute, kLikeInput };

  Distribution distribution;
  std::optional<Dims> shape;
  DataType type;
  double offset, spread;
  Generator generator;

  Random(const Attributes& attributes, Distribution distribution, Size size)
      : distribution(distribution),
        type(attributes.Type("dtype", size == kLikeInput ? DataType::kUnknown : DataType::kFloat32)),
        offset(attributes.Float(distribution == kUniform ? "low" : "mean", 0)),
        spread(distribution == kUniform ? attributes.Float("high", 1) - offset : attributes.Float("scale", 1)),
        generator(attributes) {
    if (size == kLikeInput) return;
    const std::vector<int64_t> sizes = attributes.Ints("shape");
    ElementCount(sizes);
    shape = ToDims(sizes);
  }

  void Infer(Shapes& io) const {
    io.Out(0).shape = shape ? shape : io.In(0).shape;
    io.Out(0).type = Floats(type == DataType::kUnknown ? io.Type(0) : type);
  }

  void Run(Call& call) const {
    const RandomStream stream = generator.Next();
    // Uses no more random bits than the type holds, or rounding would turn a number just below 1 into 1.
    const DataType out = call.OutType(0);
    const int bits = out == DataType::kFloat64   ? 53
                     : out == DataType::kFloat32 ? 24
                     : out == DataType::kFloat16 ? 11
                                                 : 8;
    const double unit = std::ldexp(spread, -bits);
    FillByBlocks(call.context(), call.Out(0), [&](int64_t first, int64_t count, double* values) {
      if (distribution == kNormal) return DrawNormal(stream, first, count, values);
      for (int64_t i = 0; i < count; ++i) {
        values[i] = offset + unit * static_cast<double>(static_cast<int64_t>(stream.Bits(first + i) >> (64 - bits)));
      }
    });
  }

  // Box and Muller's method, which gives two at a time.
  void DrawNormal(const RandomStream& stream, int64_t first, int64_t count, double* values) const {
    for (int64_t i = 0; i < count; i += 2) {
      const double radius = spread * std::sqrt(-2 * std::log(1 - stream.Uniform(first + i)));
      const auto angle = static_cast<float>(2 * std::numbers::pi * stream.Uniform(first + i + 1));
      values[i] = offset + radius * std::cos(angle);
      values[i + 1] = offset + radius * std::sin(angle);
    }
  }
};

struct Bernoulli {
  DataType type;
  Generator generator;

  explicit Bernoulli(const Attributes& attributes)
      : type(attributes.Type("dtype", DataType::kUnknown)), generator(attributes) {
    if (type != DataType::kUnknown && type != DataType::kBool) Numbers(type);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = {type == DataType::kUnknown ? io.In(0).type : type, io.In(0).shape};
    Floats(io.Type(0));
  }

  void Run(Call& call) const {
    const RandomStream stream = generator.Next();
    const Tensor& chances = call.In(0);
    FillByBlocks(call.context(), call.Out(0), [&](int64_t first, int64_t count, double* values) {
      Convert(chances.type(), chances.raw() + first * SizeOf(chances.type()), DataType::kFloat64, values, count);
      for (int64_t i = 0; i < count; ++i) values[i] = stream.Uniform(first + i) < values[i] ? 1 : 0;
    });
  }
};

struct Multinomial {
  DataType type;
  int64_t samples;
  Generator generator;

  explicit Multinomial(const Attributes& attributes)
      : type(Integers(attributes.Type("dtype", DataType::kInt32))),
        samples(attributes.Int("sample_size", 1)),
        generator(attributes) {
    Require(samples >= 0, "sample_size cannot be negative, got {}", samples);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = type;
    const Dims& shape = io.Shape(0, 2);
    io.Out(0).shape = Dims{shape[0], samples};
    Require(MayBeAtLeast(shape[1], 1), "needs at least one class, got {}", io.In(0));
    Floats(io.Type(0));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const int64_t classes = call.In(0).dim(1);
    Tensor totals = call.Temporary(DataType::kFloat64, call.In(0).shape());
    ConvertInto(context, call.In(0), totals);
    context.ParallelFor(totals.dim(0), 20.0 * static_cast<double>(classes), [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        ToRunningTotals(totals.values<double>().subspan(row * classes, classes));
      }
    });
    const RandomStream stream = generator.Next();
    FillByBlocks(context, call.Out(0), [&](int64_t first, int64_t count, double* values) {
      for (int64_t i = 0; i < count; ++i) {
        const double* row = totals.data<double>() + (first + i) / samples * classes;
        const double* chosen = std::upper_bound(row, row + classes - 1, stream.Uniform(first + i) * row[classes - 1]);
        values[i] = static_cast<double>(chosen - row);
      }
    });
  }

  // A class whose logit is not finite is never drawn.
  static void ToRunningTotals(std::span<double> logits) {
    double most = -INFINITY, total = 0;
    for (const double logit : logits) most = std::isfinite(logit) ? std::max(most, logit) : most;
    for (double& logit : logits) logit = total += std::isfinite(logit) ? std::exp(logit - most) : 0;
  }
};

struct Dropout {
  Generator generator;

  explicit Dropout(const Attributes& attributes) : generator(attributes) {}

  static constexpr std::string_view kMakes = "CastLike Expand Shape";
  static bool Lower(Patch& patch) {
    const Wire training = patch.Optional(2);
    if (training && (training.constant() == nullptr || ToInteger(*training.constant()) != 0)) return false;
    if (!patch.Wants(1)) return patch.Replace(patch.In(0));
    const Wire mask = patch.Op("Expand", {patch.Constant(Tensor::Scalar(true)), patch.Op("Shape", {patch.In(0)})});
    return patch.Replace({patch.In(0), patch.opset() < 10 ? patch.Op("CastLike", {mask, patch.In(0)}) : mask});
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    io.Out(1) = {DataType::kBool, io.In(0).shape};
    Floats(io.Type(0));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const double ratio = ToInteger(call.In(2)) == 0 ? 0 : call.Has(1) ? ToDouble(call.In(1)) : 0.5;
    Require(ratio >= 0 && ratio < 1, "the ratio must be at least 0 and below 1, got {}", ratio);
    if (ratio == 0) {
      if (call.Wants(1)) Copy(context, Tensor::Scalar(true), call.Out(1));
      return call.Set(0, call.Take(0));
    }
    const Tensor& x = call.In(0);
    Tensor mask = call.Wants(1) ? call.Out(1) : call.Temporary(DataType::kBool, x.shape());
    const RandomStream stream = generator.Next();
    bool* kept = mask.data<bool>();
    context.ParallelFor(mask.size(), 4, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) kept[i] = stream.Uniform(i) >= ratio;
    });
    Tensor y = ElementwiseOutput(call, 1);
    Dispatch<float, double>(ComputedAs(x.type()), [&]<class T> {
      const auto scale = static_cast<T>(1 / (1 - ratio));
      MapElements(context, {&x, &mask}, y, {{TypeOf<T>(), TypeOf<T>()}, TypeOf<T>()}, [&](const Stretch& stretch) {
        std::transform(stretch.In<T>(0), stretch.In<T>(0) + stretch.count, stretch.In<T>(1), stretch.Out<T>(),
                       [=](T value, T keep) { return value * keep * scale; });
      });
    });
  }
};

}  // namespace

Operators RandomOps() {
  static constexpr Traits kSource = {.inputs = 0, .impure = true},
                          kLike = {.strided = 1, .impure = true, .halves = Halves::kAsDeclared};
  static constexpr Operator kOperators[] = {
      Define<Random, Random::kUniform, Random::kFromAttribute>("RandomUniform", kSource),
      Define<Random, Random::kNormal, Random::kFromAttribute>("RandomNormal", kSource),
      Define<Random, Random::kUniform, Random::kLikeInput>("RandomUniformLike", kLike),
      Define<Random, Random::kNormal, Random::kLikeInput>("RandomNormalLike", kLike),
      Define<Bernoulli>("Bernoulli", {.impure = true}),
      Define<Multinomial>("Multinomial", {.impure = true}),
      Define<Dropout>("Dropout", {.inputs = {1, 3}, .outputs = {1, 2}, .strided = 1, .impure = true}),
  };
  return kOperators;
}

}  // namespace ortolan
