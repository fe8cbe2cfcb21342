// Operators that fill a tensor with a regular pattern.

#include <algorithm>
#include <cmath>

#include "ops/common/family.h"
#include "ops/shape/elements.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

void RequireOneElement(const Shapes& io, size_t input) {
  const ValueInfo& info = io.In(input);
  Require(!info.shape || MayEqual(Product(*info.shape), 1), "needs one number as input {}, got {}", input, info);
}

struct ConstantOfShape {
  Tensor value;

  explicit ConstantOfShape(const Attributes& attributes)
      : value(attributes.Has("value") ? attributes.TensorNamed("value") : Tensor::Scalar(0.0F)) {
    Require(value.size() == 1, "value must have one element, got {}", value);
    value = value.ViewAs({});
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = value.type();
    io.Out(0).shape = SizeList(io, 0);
  }

  void Propagate(Shapes& io) const {
    const std::optional<Shape> shape = FollowedShape(io, 0);
    if (shape) io.SetContents(0, Dims(ElementCount(*shape), ToInteger(value)));
  }

  void Run(Call& call) const { Copy(call.context(), value, call.Out(0)); }
};

struct Range {
  void Infer(Shapes& io) const {
    if (io.In(0).type == DataType::kUnknown) io.Out(0).shape = UnknownSizes(1);
    const DataType type = io.Out(0).type = io.Type(0);
    Require(IsNumber(type), "needs numbers, got {}", io.In(0));
    for (size_t input = 0; input < 3; ++input) RequireOneElement(io, input);
    if (IsFloat(type)) io.Out(0).shape = UnknownSizes(1);
    io.CommonType();
    io.Out(0).shape = Dims{IsFloat(type) ? Count(ToDouble(io.Data(0)), ToDouble(io.Data(1)), ToDouble(io.Data(2)))
                                         : Count(io.Contents(0)[0], io.Contents(1)[0], io.Contents(2)[0])};
  }

  static Dim Count(double start, double limit, double delta) {
    Require(delta != 0, "delta cannot be 0");
    const double count = std::ceil((limit - start) / delta);
    Require(count <= kMaxElements, "cannot count from {} to {} in steps of {}", start, limit, delta);
    return count > 0 ? static_cast<int64_t>(count) : 0;
  }

  static Dim Count(const Dim& start, const Dim& limit, const Dim& delta) {
    if (!delta.known()) return Dim::UnknownSize();
    Require(delta.value() != 0, "delta cannot be 0");
    return delta.value() > 0 ? CeilDivide(Max(limit - start, 0), delta) : CeilDivide(Max(start - limit, 0), 0 - delta);
  }

  // Computes in the widest type of the output's kind, so each element is rounded only as it is stored.
  template <class T>
  static void Fill(const Context& context, T start, T delta, Tensor y) {
    constexpr int64_t kBlock = 256;
    context.ParallelFor(y.size(), 1, [&](Chunk chunk) {
      T block[kBlock];
      for (int64_t first = chunk.begin; first < chunk.end; first += kBlock) {
        const int64_t count = std::min(kBlock, chunk.end - first);
        for (int64_t i = 0; i < count; ++i) block[i] = start + static_cast<T>(first + i) * delta;
        Convert(TypeOf<T>(), block, y.type(), y.raw() + first * SizeOf(y.type()), count);
      }
    });
  }

  void Run(Call& call) const {
    if (IsFloat(call.OutType(0))) {
      Fill(call.context(), ToDouble(call.In(0)), ToDouble(call.In(2)), call.Out(0));
    } else {
      Fill(call.context(), ToInteger(call.In(0)), ToInteger(call.In(2)), call.Out(0));
    }
  }
};

struct EyeLike {
  DataType type;
  int64_t diagonal;

  explicit EyeLike(const Attributes& attributes)
      : type(attributes.Type("dtype", DataType::kUnknown)),
        diagonal(std::clamp(attributes.Int("k", 0), -kMaxElements, kMaxElements)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = type == DataType::kUnknown ? io.In(0).type : type;
    io.Out(0).shape = io.In(0).shape ? io.Shape(0, 2) : UnknownSizes(2);
  }

  void Run(Call& call) const {
    const Tensor y = call.Out(0);
    Zero(call.context(), y);
    const int64_t row = std::max<int64_t>(-diagonal, 0), column = std::max<int64_t>(diagonal, 0);
    const int64_t count = std::min(y.dim(0) - row, y.dim(1) - column);
    if (count <= 0) return;
    Copy(call.context(), ScalarOfType(y.type(), 1), y.Strided({count}, {y.dim(1) + 1}, row * y.dim(1) + column));
  }
};

struct OneHot {
  int64_t axis;

  explicit OneHot(const Attributes& attributes) : axis(attributes.Int("axis", -1)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(2).type;
    RequireOneElement(io, 1);
    Require(!io.In(2).shape || MayEqual(Product(io.Shape(2)), 2), "needs an off and an on value, got {}", io.In(2));
    Dims shape = io.Shape(0);
    const int64_t place = NormalizeAxis(axis, io.Rank(0) + 1);
    shape.insert(shape.begin() + place, Dim::UnknownSize());
    io.Out(0).shape = shape;
    const Dim depth =
        IsInteger(io.Type(1)) ? io.Contents(1)[0] : Dim(ToInteger(Converted(Context(), io.Data(1), DataType::kInt64)));
    Require(MayBeAtLeast(depth, 0), "the depth cannot be negative, got {}", depth);
    shape[place] = depth;
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Tensor indices = Converted(call.context(), call.In(0), DataType::kInt64);
    const Tensor values = call.In(2).ViewAs({2});
    Tensor y = call.Out(0);
    const int64_t depth = y.dim(axis), inner = y.stride(axis);
    const bool wraps = IsSigned(call.In(0).type()) || IsFloat(call.In(0).type());
    Copy(call.context(), values.Sliced(0, 0, 1), y);
    call.context().ParallelFor(indices.size(), 30, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        int64_t index = indices.data<int64_t>()[i];
        if (index < 0 && wraps) index += depth;
        if (index >= 0 && index < depth)
          CopyElements(call.context(), values, 1, y, (i / inner * depth + index) * inner + i % inner, 1);
      }
    });
  }
};

// Keeps the triangle above or below a diagonal of the last two axes.
struct Trilu {
  bool upper;

  explicit Trilu(const Attributes& attributes) : upper(attributes.Flag("upper", true)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Require(io.Rank(0) >= 2, "needs a matrix, got {}", io.In(0));
    if (io.Has(1)) RequireOneElement(io, 1);
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const int64_t rows = x.dim(-2), columns = x.dim(-1);
    const int64_t diagonal = call.Has(1) ? std::clamp(ToInteger(call.In(1)), -kMaxElements, kMaxElements) : 0;
    Tensor y = call.Out(0);
    call.context().ParallelFor(x.size() / columns, 30 + static_cast<double>(columns) / 4, [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        const int64_t left = std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns);
        const int64_t start = row * columns;
        if (upper) {
          ZeroElements(y, start, left);
          CopyElements(call.context(), x, start + left, y, start + left, columns - left);
        } else {
          CopyElements(call.context(), x, start, y, start, left);
          ZeroElements(y, start + left, columns - left);
        }
      }
    });
  }
};

}  // namespace

Operators PatternOps() {
  static constexpr Operator kOperators[] = {
      Define<ConstantOfShape>("ConstantOfShape"), Define<Range>("Range", {.inputs = 3}),
      Define<EyeLike>("EyeLike", {.strided = 1}), Define<OneHot>("OneHot", {.inputs = 3}),
      Define<Trilu>("Trilu", {.inputs = {1, 2}}),
  };
  return kOperators;
}

}  // namespace ortolan
