#include <numeric>

#include "ops/common/family.h"
#include "ops/linear/matmul.h"

namespace ortolan {
namespace {

struct MatMul {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    io.Out(0).shape = MatMulShape(io.Shape(0), io.Shape(1));
  }

  void Run(Call& call) const {
    // A vector is a row on the left and a column on the right, and that axis is missing from the result.
    Tensor a = call.In(0), b = call.In(1);
    Shape shape = call.OutShape(0);
    if (b.rank() == 1) {
      b = b.ViewAs({b.size(), 1});
      shape.push_back(1);
    }
    if (a.rank() == 1) {
      a = a.ViewAs({1, a.size()});
      shape.insert(shape.end() - 1, 1);
    }
    MultiplyMatrices(call.context(), a, b, call.Out(0).ViewAs(shape));
  }
};

// MatMul by a matrix, and a bias for each column.
struct Linear {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    const Dims& weights = io.Shape(1, 2);
    io.Out(0).shape = MatMulShape(io.Shape(0), weights);
    Require(!io.Has(2) || MayEqual(io.Shape(2), {weights[1]}), "needs a bias for each of {} columns", weights[1]);
  }

  void Run(Call& call) const {
    const Tensor rows = AsRows(call.context(), call.In(0));
    const BatchOffsets only;
    Gemm(call.context(), FirstMatrix(rows), FirstMatrix(call.In(1)), call.Out(0).data<float>(), call.In(1).dim(1),
         {&only, 1}, {.bias = call.Has(2) ? call.In(2).data<float>() : nullptr});
  }
};

// Integers are scaled as float64, since a factor may be a fraction.
Wire Scaled(Wire x, float factor, DataType type) {
  if (factor == 1) return x;
  if (!IsInteger(type)) return x * factor;
  Patch& patch = x.patch();
  return patch.Op("Cast", {patch.Op("Cast", {x}, {{"to", DataType::kFloat64}}) * factor}, {{"to", type}});
}

Wire SwapLastAxes(Wire x) {
  const std::optional<int64_t> rank = x.rank();
  if (!rank) return x.patch().Op("Einsum", {x}, {{"equation", "...ij->...ji"}});
  if (*rank < 2) return x;
  Shape order(*rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[*rank - 2], order[*rank - 1]);
  return x.patch().Op("Transpose", {x}, {{"perm", order}});
}

// The provider fuses these steps again, as it does where an exporter wrote them one by one.
bool LowerGemm(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const Wire a = attributes.Flag("transA") ? SwapLastAxes(patch.In(0)) : patch.In(0);
  const Wire b =
      patch.Op("Transpose", {patch.In(1)}, {{"perm", attributes.Flag("transB") ? Shape{1, 0} : Shape{0, 1}}});
  const DataType type = patch.In(0).type();
  const Wire y = Scaled(patch.Op("MatMul", {a, b}), attributes.Float("alpha", 1), type);
  const float beta = attributes.Float("beta", 1);
  return patch.Replace(patch.Optional(2) && beta != 0 ? y + Scaled(patch.In(2), beta, type) : y);
}

}  // namespace

Operators MatmulOps() {
  static constexpr Operator kOperators[] = {
      Define<MatMul>("MatMul", {.inputs = 2, .strided = Traits::kAllInputs, .widen = Widen::kNumbers}),
      Define<Linear>("ortolan:Linear", {.inputs = {2, 3}, .strided = 0b11, .widen = Widen::kFloats}),
      Decompose("Gemm", LowerGemm, "Add Cast CastLike Einsum MatMul Mul Transpose"),
  };
  return kOperators;
}

}  // namespace ortolan
