// onnxruntime's fusions of products and activations. Each is decomposed, and Ortolan's own passes then fuse it.

#include <algorithm>
#include <numeric>

#include "ops/common/family.h"

namespace ortolan {
namespace {

Wire PlusOptional(Wire x, Wire addend) { return addend ? x + addend : x; }

Wire TanhGelu(Wire x) { return x.patch().Op("Gelu", {x}, {{"approximate", "tanh"}}); }

bool LowerGelu(Patch& patch) { return patch.Replace(patch.Op("Gelu", {PlusOptional(patch.In(0), patch.Optional(1))})); }

bool LowerFastGelu(Patch& patch) { return patch.Replace(TanhGelu(PlusOptional(patch.In(0), patch.Optional(1)))); }

bool LowerGemmFastGelu(Patch& patch) {
  return patch.Replace(TanhGelu(PlusOptional(patch.Op("MatMul", {patch.In(0), patch.In(1)}), patch.Optional(2))));
}

bool LowerQuickGelu(Patch& patch) {
  return patch.Replace(patch.Op("Swish", {patch.In(0)}, {{"alpha", patch.attributes().Float("alpha", 1.702F)}}));
}

// `batch` moves the first axis to before the last, and `matrix` then swaps the last two.
Wire Transposed(Wire x, bool batch, bool matrix) {
  Patch& patch = x.patch();
  const std::optional<int64_t> rank = x.rank();
  if (!(batch || matrix) || rank.value_or(2) < 2) return x;
  if (!rank) {
    return patch.Op("Einsum", {x},
                    {{"equation", Format("{}->...{}", batch ? "a...b" : "...ab", matrix ? "ba" : "ab")}});
  }
  Shape order(*rank);
  std::iota(order.begin(), order.end(), 0);
  if (batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (matrix) std::swap(order[*rank - 2], order[*rank - 1]);
  return patch.Op("Transpose", {x}, {{"perm", order}});
}

bool LowerFusedMatMul(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const Wire product =
      patch.Op("MatMul", {Transposed(patch.In(0), attributes.Flag("transBatchA"), attributes.Flag("transA")),
                          Transposed(patch.In(1), attributes.Flag("transBatchB"), attributes.Flag("transB"))});
  const float alpha = attributes.Float("alpha", 1);
  return patch.Replace(alpha == 1 ? product : product * patch.Scalar(alpha, patch.In(0)));
}

// Applies the root's "activation", whose parameters have the names that its operator gives them.
Wire Activated(Wire x, const Attributes& parameters) {
  Patch& patch = x.patch();
  const std::string name = patch.attributes().String("activation", "");
  const auto parameter = [&](std::string_view key) { return patch.Scalar(parameters.Float(key), patch.In(0)); };
  if (name.empty()) return x;
  if (name == "Clip") return patch.Op("Clip", {x, parameter("alpha"), parameter("beta")});
  if (name == "ScaledTanh" || name == "ParametricSoftplus") {
    return patch.Op(name == "ScaledTanh" ? "Tanh" : "Softplus", {x * parameter("beta")}) * parameter("alpha");
  }
  constexpr std::string_view kStandard[] = {"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                            "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                            "Softsign", "Tanh",        "ThresholdedRelu"};
  Require(std::ranges::count(kStandard, name) > 0, "the activation {} is unknown", Quoted{name});
  return patch.Op(name, {x}, parameters);
}

Attributes WithoutActivation(const Attributes& attributes) {
  Attributes rest;
  for (const Attribute& attribute : attributes.all()) {
    if (!attribute.name.starts_with("activation")) rest.Set(attribute);
  }
  return rest;
}

bool LowerFusedGemm(Patch& patch) {
  Attributes parameters;
  for (const std::string_view name : {"alpha", "beta", "gamma"}) {
    const Attribute* given = patch.attributes().Find(Format("activation_{}", name));
    if (given != nullptr) parameters.Set({name, given->data});
  }
  return patch.Replace(Activated(patch.Op("Gemm", patch.Inputs(), WithoutActivation(patch.attributes())), parameters));
}

bool LowerFusedConv(Patch& patch) {
  const std::vector<float> given = patch.attributes().Floats("activation_params");
  Attributes parameters;
  if (!given.empty()) parameters.Set({"alpha", given[0]});
  if (given.size() > 1) parameters.Set({"beta", given[1]});
  const Wire y = patch.Op("Conv", {patch.In(0), patch.In(1), patch.Optional(2)}, WithoutActivation(patch.attributes()));
  return patch.Replace(Activated(PlusOptional(y, patch.Optional(3)), parameters));
}

}  // namespace

Operators FusedLayerOps() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft:Gelu", LowerGelu, "Add Gelu"),
      Decompose("com.microsoft:BiasGelu", LowerGelu, "Add Gelu"),
      Decompose("com.microsoft:FastGelu", LowerFastGelu, "Add Gelu"),
      Decompose("com.microsoft:GemmFastGelu", LowerGemmFastGelu, "Add Gelu MatMul"),
      Decompose("com.microsoft:QuickGelu", LowerQuickGelu, "Swish"),
      Decompose("com.microsoft:FusedMatMul", LowerFusedMatMul, "CastLike Einsum MatMul Mul Transpose"),
      Decompose("com.microsoft:TransposeMatMul", LowerFusedMatMul, "CastLike Einsum MatMul Mul Transpose"),
      Decompose("com.microsoft:SparseToDenseMatMul", LowerFusedMatMul, "CastLike Einsum MatMul Mul Transpose"),
      Decompose("com.microsoft:FusedGemm", LowerFusedGemm,
                "CastLike Clip Elu Gemm HardSigmoid HardSwish LeakyRelu Mul Relu Selu Sigmoid Softplus Softsign Tanh "
                "ThresholdedRelu"),
      Decompose("com.microsoft:FusedConv", LowerFusedConv,
                "Add CastLike Clip Conv Elu HardSigmoid HardSwish LeakyRelu Mul Relu Selu Sigmoid Softplus Softsign "
                "Tanh ThresholdedRelu"),
  };
  return kOperators;
}

}  // namespace ortolan
