// MoE and QMoE, which are taken apart into routing, two products by the chosen experts, and a weighted sum; and the
// operators that route.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/common/family.h"
#include "ops/linear/expert_product.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// Fills `order` with the indices of the scores, so that it starts with those of the `count` highest. NaN is lowest.
void RankScores(const float* scores, std::span<int64_t> order, int64_t count, bool ties_to_last) {
  const auto key = [&](int64_t index) {
    return std::pair(std::isnan(scores[index]) ? -std::numeric_limits<float>::infinity() : scores[index],
                     ties_to_last ? index : -index);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, std::greater(), key);
}

// Gives the weights and the indices [tokens, k] of the experts with the highest logits. The weights are a softmax of
// the logits, or else come from an input of their own. The tokens themselves are an input only to be checked.
struct ChooseExperts {
  enum Input : uint8_t { kTokens, kLogits, kWeights };
  // onnxruntime leaves out an expert unless its weight is above this, and so also if that is negative or NaN.
  static constexpr float kLeastWeight = 1e-8F;

  int64_t k, experts;  // The second is -1 if it was not known at load.
  bool normalizes;

  explicit ChooseExperts(const Attributes& attributes)
      : k(attributes.Int("k")), experts(attributes.Int("experts")), normalizes(attributes.Flag("normalize")) {
    Require(k >= 1, "k must be at least 1, got {}", k);
  }

  void Infer(Shapes& io) const {
    io.Out(1).type = DataType::kInt64;
    io.Out(0).type = CommonFloatType(io);
    const Dims &tokens = io.Shape(kTokens), &logits = io.Shape(kLogits, 2);
    Require(tokens.size() == 2 || tokens.size() == 3, "the input must have rank 2 or 3, but has the shape {}", tokens);
    const Dim count = tokens.size() == 2 ? tokens[0] : tokens[0] * tokens[1];
    io.Out(0).shape = io.Out(1).shape = Dims{count, k};
    RequireShape(io, kLogits, "router_probs", {count, experts >= 0 ? Dim(experts) : logits[1]});
    RequireShape(io, kWeights, "router_weights", logits);
    Require(MayBeAtLeast(logits[1], k), "cannot choose {} of {} experts", k, logits[1]);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const int64_t count = call.In(kLogits).dim(1);
    auto* const all_weights = call.Out(0).data<float>();
    auto* const choices = call.Out(1).data<int64_t>();
    const Scratch<int64_t> scratch(context, count, context.threads());
    context.ParallelFor(call.In(kLogits).dim(0), 100 + 20.0 * static_cast<double>(count), [&](Chunk chunk) {
      const std::span order(scratch.data(chunk.thread), count);
      for (int64_t token = chunk.begin; token < chunk.end; ++token) {
        const float* logits = call.In(kLogits).data<float>() + token * count;
        const float* given = call.Has(kWeights) ? call.In(kWeights).data<float>() + token * count : nullptr;
        RankScores(logits, order, k, /*ties_to_last=*/true);
        std::copy_n(order.begin(), k, choices + token * k);
        const auto weight_of = [&](int64_t expert) {
          return given != nullptr ? given[expert] : std::exp(logits[expert] - logits[order[0]]);
        };
        float sum = given != nullptr && !normalizes ? 1 : 0;
        for (int64_t i = 0; i < (normalizes ? k : given != nullptr ? 0 : count); ++i) {
          sum += weight_of(normalizes ? order[i] : i);
        }
        for (int64_t i = 0; i < k; ++i) {
          const float weight = sum != 0 ? weight_of(order[i]) / sum : 0;
          all_weights[token * k + i] = weight > kLeastWeight ? weight : 0;
        }
      }
    });
  }
};

// DeepSeek-V3's router. Experts stand in groups, and a token chooses only among those of its best groups.
struct MoEGroupRouter {
  enum Input : uint8_t { kLogits, kBias, kProjection };
  enum Output : uint8_t { kRouted, kBiasedScores, kScores };

  int64_t k, groups, chosen_groups, scored_in_group;
  float unchosen;

  explicit MoEGroupRouter(const Attributes& attributes)
      : k(attributes.Int("top_k")),
        groups(attributes.Int("n_group", 1)),
        chosen_groups(attributes.Int("topk_group", 1)),
        scored_in_group(attributes.Int("group_topk", 2)),
        unchosen(attributes.Float("router_sentinel", -10000)) {
    Require(std::min({k, chosen_groups, scored_in_group}) > 0 && chosen_groups <= groups,
            "top_k, topk_group and group_topk must be positive, and topk_group at most n_group");
  }

  static constexpr std::string_view kMakes = "Add Cast Flatten MatMul Sigmoid Transpose";

  // The outputs that hold all scores need no choice.
  static bool Lower(Patch& patch) {
    if (!patch.Wants(kBiasedScores) && !patch.Wants(kScores) && !patch.Optional(kProjection)) return false;
    Require(!patch.Wants(kRouted), "router_probs cannot be combined with the other outputs or with projection_weight");
    const auto as_float = [&](Wire x) { return patch.Op("Cast", {x}, {{"to", DataType::kFloat32}}); };
    Wire logits = as_float(patch.Op("Flatten", {patch.In(kLogits)}, {{"axis", -1}}));
    if (patch.Optional(kProjection)) {
      logits = patch.Op("MatMul", {logits, patch.Op("Transpose", {as_float(patch.In(kProjection))})});
    }
    const Wire scores = patch.Op("Sigmoid", {logits});
    return patch.Replace({Wire(), scores + patch.In(kBias), scores});
  }

  void Infer(Shapes& io) const {
    io.Out(kRouted).type = CommonFloatType(io, kLogits, kLogits);
    Dims tokens = io.Shape(kLogits);
    Require(!tokens.empty(), "the logits cannot be a scalar");
    const Dim experts = tokens.back();
    tokens.pop_back();
    io.Out(kRouted).shape = Dims{Product(tokens), experts};
    RequireShape(io, kBias, "expert_bias", {experts});
    Require(MayEqual(FloorDivide(experts, groups) * groups, experts), "{} experts do not divide into {} groups",
            experts, groups);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Tensor routed = call.Out(kRouted);
    const int64_t experts = routed.dim(1), size = experts / groups, scored = std::min(scored_in_group, size);
    const auto* bias = call.In(kBias).data<float>();
    const Scratch<float> numbers(context, experts + groups, context.threads());
    const Scratch<int64_t> indices(context, experts, context.threads());
    context.ParallelFor(routed.dim(0), 60.0 * static_cast<double>(experts), [&](Chunk chunk) {
      float *scores = numbers.data(chunk.thread), *group_scores = scores + experts;
      const std::span order(indices.data(chunk.thread), experts);
      for (int64_t token = chunk.begin; token < chunk.end; ++token) {
        const float* logits = call.In(kLogits).data<float>() + token * experts;
        const auto sigmoid = [&](int64_t expert) { return 1 / (1 + std::exp(-logits[expert])); };
        for (int64_t expert = 0; expert < experts; ++expert) scores[expert] = sigmoid(expert) + bias[expert];
        for (int64_t group = 0; group < groups; ++group) {
          RankScores(scores + group * size, order.first(size), scored, /*ties_to_last=*/false);
          group_scores[group] = 0;
          for (const int64_t member : order.first(scored)) group_scores[group] += scores[group * size + member];
        }
        RankScores(group_scores, order.first(groups), chosen_groups, /*ties_to_last=*/false);
        for (const int64_t group : order.first(groups).subspan(chosen_groups)) {
          std::fill_n(scores + group * size, size, -std::numeric_limits<float>::infinity());
        }
        const int64_t count = std::min(k, chosen_groups * size);
        RankScores(scores, order, count, /*ties_to_last=*/false);
        float* row = routed.data<float>() + token * experts;
        std::fill_n(row, experts, unchosen);
        for (const int64_t expert : order.first(count)) row[expert] = std::log(std::max(sigmoid(expert), 1e-20F));
      }
    });
  }
};

// The gate and the value of SwiGLU alternate along the last axis.
Wire InterleavedSwiGlu(Wire both, Wire like) {
  Patch& patch = both.patch();
  const Attributes& attributes = patch.attributes();
  Require(attributes.Int("swiglu_fusion", 0) == 1, "SwiGLU needs swiglu_fusion = 1");
  Require(!attributes.Flag("swiglu_limit_after_activation"), "does not support swiglu_limit_after_activation");
  const auto part = [&](int64_t first) {
    return patch.Op("Slice", {both, patch.Ints({first}), patch.Ints({INT64_MAX}), patch.Ints({-1}), patch.Ints({2})});
  };
  Wire gate = part(0), value = part(1);
  if (attributes.Has("swiglu_limit")) {
    const float limit = attributes.Float("swiglu_limit");
    gate = patch.Op("Clip", {gate, Wire(), patch.Scalar(limit, like)});
    value = patch.Op("Clip", {value, patch.Scalar(-limit, like), patch.Scalar(limit, like)});
  }
  if (const float beta = attributes.Float("activation_beta", 0); beta != 0) value = value + patch.Scalar(beta, like);
  return patch.Op("Swish", {gate}, {{"alpha", attributes.Float("activation_alpha", 1)}}) * value;
}

enum class ExpertActivation : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiGlu };

ExpertActivation ExpertActivationOf(const Attributes& attributes) {
  return attributes.Choice<ExpertActivation>("activation_type", "relu", {"relu", "gelu", "silu", "identity", "swiglu"});
}

// The size of an axis if it is known at load, or else -1.
int64_t StaticSize(Wire x, int64_t axis) {
  const std::optional<Dims>& shape = x.info().shape;
  if (shape && axis < 0) axis += std::ssize(*shape);
  return shape && axis >= 0 && axis < std::ssize(*shape) && (*shape)[axis].known() ? (*shape)[axis].value() : -1;
}

// Gives the product of layer 0 or 1 of the experts.
using ExpertLayer = FunctionRef<Wire(int layer, Wire rows, Wire choices, Wire needed)>;

bool ReplaceByExperts(Patch& patch, Wire router_weights, bool normalizes, ExpertLayer layer) {
  const Wire x = patch.In(0);
  const Wires routes = patch.Op(
      "ortolan:ChooseExperts", {x, patch.In(1), router_weights},
      {{"k", patch.attributes().Int("k", 1)}, {"experts", StaticSize(patch.In(2), 0)}, {"normalize", normalizes}}, 2);
  const Wire weights = routes[0], choices = routes[1];
  const Wire rows = patch.Op("Unsqueeze", {patch.Op("Flatten", {x}, {{"axis", -1}}), patch.Ints({1})});
  Wire hidden = layer(0, rows, choices, weights);
  switch (ExpertActivationOf(patch.attributes())) {
    case ExpertActivation::kRelu: hidden = patch.Op("Relu", {hidden}); break;
    case ExpertActivation::kGelu: hidden = patch.Op("Gelu", {hidden}, {{"approximate", "tanh"}}); break;
    case ExpertActivation::kSilu: hidden = patch.Op("Swish", {hidden}); break;
    case ExpertActivation::kIdentity: break;
    case ExpertActivation::kSwiGlu: hidden = InterleavedSwiGlu(hidden, x); break;
  }
  const Wire weighted = layer(1, hidden, choices, weights) * patch.Op("Unsqueeze", {weights, patch.Ints({2})});
  const Wire sum = patch.Op("ReduceSum", {weighted, patch.Ints({1})}, {{"keepdims", 0}});
  return patch.Replace(patch.Op("Reshape", {sum, patch.Op("Shape", {x})}, {{"allowzero", 1}}));
}

// use_sparse_mixer changes nothing, here as on onnxruntime's CPU provider.
bool LowerMoE(Patch& patch) {
  enum Input : uint8_t { kX, kLogits, kWeights1, kBias1, kWeights2, kBias2, kWeights3 };
  Require(!patch.Optional(kWeights3), "does not support fc3_experts_weights");
  Wire weights[] = {patch.In(kWeights1), patch.In(kWeights2)};
  // Older files give the last two axes of each in the other order. onnxruntime reads the same bytes from either.
  const int64_t width = StaticSize(patch.In(kX), -1);
  if (width > 0 && StaticSize(weights[0], 1) == width && StaticSize(weights[1], 2) == width) {
    weights[0] = patch.Op("Reshape", {weights[0], patch.Ints({0, -1, width})});
    weights[1] = patch.Op("Reshape", {weights[1], patch.Ints({0, width, -1})});
  }
  const bool normalizes = patch.attributes().Flag("normalize_routing_weights");
  return ReplaceByExperts(patch, {}, normalizes, [&](int layer, Wire rows, Wire choices, Wire needed) {
    const Wire bias = patch.Optional(layer == 0 ? kBias1 : kBias2);
    return patch.Op("ortolan:ExpertMatMul", {rows, weights[layer], choices, bias, needed}, {{"transB", 1}});
  });
}

bool LowerQMoE(Patch& patch) {
  // Each of three layers has its codes, scales and bias, and the zero points of all follow.
  enum Input : uint8_t { kLayers = 2, kThirdLayer = 8, kZeros = 11, kRouterWeights = 14, kGlobalScales = 15 };
  const Attributes& attributes = patch.attributes();
  Require(!patch.Optional(kThirdLayer), "does not support fc3_experts_weights");
  enum Kind : uint8_t { kInteger, kMxFp4, kNvFp4 };
  const auto kind = attributes.Choice<Kind>("quant_type", "int", {"int", "fp4", "nvfp4"});
  const int64_t prepacked = attributes.Int("weights_prepacked", -1);
  Require(prepacked >= -1 && prepacked <= 1, "weights_prepacked must be -1, 0 or 1, got {}", prepacked);
  Require(kind == kInteger || prepacked == 1, "4-bit floats must be stored in rows, with weights_prepacked = 1");
  const auto bits_of = [&](int layer) {
    return attributes.Int(Format("fc{}_expert_weight_bits", layer + 1), attributes.Int("expert_weight_bits", 4));
  };
  // onnxruntime's CPU provider reads 8 bits in rows even if they are said to be prepacked. Where they have the shape
  // [experts, depth, columns], which its packer for CUDA gives, they really are.
  const auto has_packers_shape = [&](int layer) {
    const int64_t rows = StaticSize(patch.In(kLayers + 3 * layer), 1);
    const int64_t columns = StaticSize(patch.In(kLayers + 3 * layer + 1), 1);
    return rows >= 0 && columns >= 0 && rows != columns;
  };
  const bool interleaved = kind == kInteger && prepacked == 1 &&
                           (bits_of(0) != 8 || bits_of(1) != 8 || has_packers_shape(0) || has_packers_shape(1));
  const Wire router_weights = patch.Optional(kRouterWeights);
  // With rows of 2, 4 or 8 bits, onnxruntime takes the softmax over the chosen experts alone, whatever is asked.
  const bool always_normalizes =
      !router_weights && kind == kInteger && !interleaved && bits_of(0) != 3 && bits_of(1) != 3;
  const bool normalizes = always_normalizes || attributes.Flag("normalize_routing_weights");
  return ReplaceByExperts(patch, router_weights, normalizes, [&](int layer, Wire rows, Wire choices, Wire needed) {
    const size_t codes = kLayers + 3 * layer;
    const int64_t bits = bits_of(layer);
    const int64_t block = kind == kInteger ? std::max<int64_t>(attributes.Int("block_size", 0), 0)
                          : kind == kMxFp4 ? 32
                                           : 16;
    // As the operator is documented to do on the CPU.
    const bool rounds = kind == kInteger && !interleaved && block > 0 &&
                        (bits == 8 || (bits == 4 && attributes.Int("accuracy_level", 0) == 4));
    return patch.Op("ortolan:LowBitExpertMatMul",
                    {rows, patch.In(codes), choices, patch.Optional(codes + 2), needed, patch.In(codes + 1),
                     patch.Optional(kZeros + layer), kind != kInteger ? patch.Optional(kGlobalScales + layer) : Wire()},
                    {{"bits", bits},
                     {"block_size", block},
                     {"fp4", kind != kInteger},
                     {"rounds_inputs", rounds},
                     {"interleaved", interleaved}});
  });
}

}  // namespace

Operators ExpertOps() {
  static constexpr Operator kOperators[] = {
      Define<ChooseExperts>("ortolan:ChooseExperts",
                            {.inputs = {2, 3}, .outputs = 2, .strided = 1, .widen = Widen::kFloats}),
      Define<MoEGroupRouter>("com.microsoft:MoEGroupRouter", {.inputs = 2, .outputs = {1, 3}, .widen = Widen::kFloats}),
      Decompose("com.microsoft:MoE", LowerMoE,
                "Add CastLike Clip Flatten Gelu Mul ReduceSum Relu Reshape Shape Slice Swish Unsqueeze "
                "ortolan:ChooseExperts ortolan:ExpertMatMul"),
      Decompose("com.microsoft:QMoE", LowerQMoE,
                "Add CastLike Clip Flatten Gelu Mul ReduceSum Relu Reshape Shape Slice Swish Unsqueeze "
                "ortolan:ChooseExperts ortolan:LowBitExpertMatMul"),
  };
  return kOperators;
}

}  // namespace ortolan
