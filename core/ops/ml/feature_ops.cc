#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/family.h"
#include "ops/math/elementwise.h"
#include "ops/ml/feature_lists.h"
#include "ops/ml/points.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

struct Binarizer {
  float threshold;

  explicit Binarizer(const Attributes& attributes) : threshold(attributes.Float("threshold", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Numbers(io.Type(0));
  }

  // NaN is neither above nor below the threshold, so it is refused, as in onnxruntime and scikit-learn.
  void Run(Call& call) const {
    MapEach<double, double>(call, [*this](double x) {
      Require(!std::isnan(x), "cannot compare NaN with its threshold");
      return x > threshold ? 1.0 : 0.0;
    });
  }
};

struct Normalizer {
  enum class Norm : uint8_t { kMax, kL1, kL2 };

  Norm norm;

  explicit Normalizer(const Attributes& attributes)
      : norm(attributes.Choice<Norm>("norm", "MAX", {"MAX", "L1", "L2"})) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kFloat32, io.In(0).shape};
    ShapeOfTable(io);
  }

  // The maximum keeps its sign, as the standard writes it and onnxruntime has it.
  float Divisor(std::span<const float> row) const {
    if (norm == Norm::kMax) return *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (const double value : row) sum += norm == Norm::kL1 ? std::abs(value) : value * value;
    return static_cast<float>(norm == Norm::kL1 ? sum : std::sqrt(sum));
  }

  void Run(Call& call) const {
    const Tensor input = AsTable(call.context(), call.In(0));
    Tensor output = call.Out(0);
    const int64_t size = input.dim(1);
    ForEachRun(call.context(), input.size(), size,
               [&, x = input.values<float>(), y = output.data<float>()](int64_t first) {
                 const float measured = Divisor(x.subspan(first, size)), divisor = measured == 0 ? 1 : measured;
                 for (int64_t i = first, end = first + size; i < end; ++i) y[i] = x[i] / divisor;
               });
  }
};

struct ArrayFeatureExtractor {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    Require(io.Type(1) == DataType::kInt64, "needs int64 indices, got {}", io.In(1));
    Dims shape = io.Shape(0);
    Require(!shape.empty(), "needs at least one axis, got {}", io.In(0));
    shape.back() = Product(io.Shape(1));
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor& input = call.In(0);
    const std::span<const int64_t> indices = call.In(1).values<int64_t>();
    const int64_t size = input.dim(-1), count = std::ssize(indices);
    for (const int64_t index : indices) {
      Require(index >= 0 && index < size, "index {} is outside 0..{} of {}", index, size - 1, call.Name(0));
    }
    const Tensor output = call.Out(0);
    const Scratch<int64_t> places(call.context(), output.size());
    ForEachRun(call.context(), output.size(), count, [&](int64_t first) {
      const int64_t row_start = first / count * size;
      for (int64_t i = 0; i < count; ++i) places.data()[first + i] = row_start + indices[i];
    });
    TakeItems(call.context(), input, places.data(), output);
  }
};

// Each input is cut, or padded with zeros, to its stated width.
struct FeatureVectorizer {
  std::vector<int64_t> widths;

  explicit FeatureVectorizer(const Attributes& attributes) : widths(attributes.Ints("inputdimensions")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    Require(widths.size() == io.InputCount(), "has {} inputs, but \"inputdimensions\" is {}", io.InputCount(), widths);
    const auto rows = [&](size_t input) { return io.Rank(input) < 2 ? 1 : io.Shape(input)[0]; };
    int64_t total = 0;
    for (size_t input = 0; input < widths.size(); ++input) {
      RequireNumbers(io, input);
      Require(widths[input] >= 0, "\"inputdimensions\" holds {}", widths[input]);
      Require(MayEqual(rows(input), rows(0)), "needs equally many rows, got {} and {}", io.In(0), io.In(input));
      total = CheckedAdd(total, widths[input]);
    }
    io.Out(0).shape = {rows(0), total};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor y = call.Out(0);
    for (int64_t input = 0, first = 0; input < std::ssize(widths); first += widths[input++]) {
      const Tensor x = Converted(context, call.In(input), DataType::kFloat32);
      const int64_t size = x.size() / y.dim(0), kept = std::min(size, widths[input]);
      Copy(context, x.ViewAs({y.dim(0), size}).Sliced(1, 0, kept), y.Sliced(1, first, kept));
      Zero(context, y.Sliced(1, first + kept, widths[input] - kept));
    }
  }
};

struct CDist {
  enum class Metric : uint8_t { kSquared, kEuclidean };

  Metric metric;

  explicit CDist(const Attributes& attributes)
      : metric(attributes.Choice<Metric>("metric", "sqeuclidean", {"sqeuclidean", "euclidean"})) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    Require(IsFloat(io.Type(0)), "needs floats, got {}", io.In(0));
    const Dims &a = io.Shape(0, 2), &b = io.Shape(1, 2);
    Require(MayEqual(a[1], b[1]), "needs points with equally many features, got {} and {}", io.In(0), io.In(1));
    io.Out(0).shape = {a[0], b[0]};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Tensor y = call.Out(0);
    Points(Points::Pack(context, call.In(1)), call.In(1).dim(0)).SquaredDistances(context, call.In(0), y.raw());
    if (metric == Metric::kSquared) return;
    Dispatch<float, double>(y.type(), [&]<class T> {
      context.ParallelFor(y.size(), 2, [&](Chunk chunk) {
        for (T& value : y.values<T>().subspan(chunk.begin, chunk.size())) value = std::sqrt(value);
      });
    });
  }
};

}  // namespace

Operators FeatureOps() {
  static constexpr Operator kOperators[] = {
      Define<Scaler>("ai.onnx.ml:Scaler"),
      Define<Imputer>("ai.onnx.ml:Imputer", {.widen = Widen::kNumbers}),
      Define<Binarizer>("ai.onnx.ml:Binarizer", {.strided = 1}),
      Define<Normalizer>("ai.onnx.ml:Normalizer"),
      Define<ArrayFeatureExtractor>("ai.onnx.ml:ArrayFeatureExtractor", {.inputs = 2}),
      Define<FeatureVectorizer>("ai.onnx.ml:FeatureVectorizer", {.inputs = {1, Arity::kAny}}),
      Define<CDist>("com.microsoft:CDist", {.inputs = 2, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
