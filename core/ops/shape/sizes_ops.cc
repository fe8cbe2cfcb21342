// Values that need no data: literals, and integers computed from sizes.

#include "ops/common/family.h"

namespace ortolan {
namespace {

bool LowerConstant(Patch& patch) {
  const std::vector<Attribute>& attributes = patch.attributes().all();
  Require(attributes.size() == 1, "needs exactly one attribute with its value, but has {}", attributes.size());
  const auto to_tensor = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return value;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return Tensor::Scalar(value);
    } else {
      return Tensor::Vector(value);
    }
  };
  return patch.Replace(patch.Constant(std::visit(to_tensor, attributes.front().data)));
}

// Stands for a whole chain of Shape, Gather, Concat and arithmetic. Each element is an encoded Dim, in which symbol i
// is the size of axis `axes[i]` of input i.
struct Sizes {
  std::vector<int64_t> axes, code, shape;
  DataType type;

  explicit Sizes(const Attributes& attributes)
      : axes(attributes.Ints("axes")),
        code(attributes.Ints("code")),
        shape(attributes.Ints("shape")),
        type(attributes.Type("type", DataType::kInt64)) {
    Require(ElementCount(shape) <= Shapes::kMaxContents, "the shape {} is too large", shape);
  }

  Dims Evaluate(const Dims& symbols) const {
    std::span<const int64_t> rest = code;
    Dims values;
    for (int64_t count = ElementCount(shape); count > 0; --count) values.push_back(Decode(rest, symbols));
    return values;
  }

  void Infer(Shapes& io) const {
    Require(io.InputCount() == axes.size(), "needs an input for each of the axes {}", axes);
    io.Out(0) = {type, ToDims(shape)};
  }

  void Propagate(Shapes& io) const {
    Dims symbols;
    for (size_t i = 0; i < axes.size(); ++i) symbols.push_back(io.Shape(i)[NormalizeAxis(axes[i], io.Rank(i))]);
    io.SetContents(0, Evaluate(symbols));
  }

  void Run(Call& call) const {
    Dims symbols;
    for (size_t i = 0; i < axes.size(); ++i) symbols.push_back(call.In(i).dim(axes[i]));
    Shape values;
    for (const Dim& value : Evaluate(symbols)) values.push_back(value.value());
    Convert(DataType::kInt64, values.data(), type, call.Out(0).raw(), std::ssize(values));
  }
};

}  // namespace

Operators SizesOps() {
  static constexpr Operator kOperators[] = {
      Decompose("Constant", LowerConstant),
      Define<Sizes>("ortolan:Sizes",
                    {.inputs = {1, Arity::kAny}, .strided = Traits::kAllInputs, .halves = Halves::kMoves}),
  };
  return kOperators;
}

}  // namespace ortolan
