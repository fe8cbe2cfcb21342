#include "kernels/training/training_attention.h"
#include "ops/attention/heads.h"
#include "ops/common/family.h"
#include "ops/reduce/fold.h"
#include "ops/training/checks.h"

namespace ortolan {
namespace {

template <class T>
Heads<T> HeadsAt(T* data, const Tensor& tensor) {
  return {data, tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}
Heads<const float> Read(const Tensor& tensor) { return HeadsAt(tensor.data<float>(), tensor); }
Heads<float> Written(Tensor tensor) { return tensor ? HeadsAt(tensor.data<float>(), tensor) : Heads<float>(); }

// What the operator and its gradient share. Heads are [batch, heads, tokens, size], the mask is added to the scores,
// and dropout needs a seed.
struct AttentionInputs {
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kSeed, kGradient };

  float scale, ratio;
  bool causal;

  explicit AttentionInputs(const Attributes& attributes)
      : scale(attributes.Float("scale")), ratio(DropoutRatio(attributes)), causal(attributes.Flag("is_causal")) {}

 protected:
  static Dims ScoresShape(const Shapes& io) {
    const Dims& query = io.Shape(kQuery, 4);
    return {query[0], query[1], query[2], io.Shape(kKey, 4)[2]};
  }

  Dims CheckedResult(const Shapes& io) const {
    Dims shape = AttendedShape(io.Shape(kQuery, 4), io.Shape(kKey, 4), io.Shape(kValue, 4));
    if (io.Has(kMask)) {
      Require(MayBroadcastTo(io.Shape(kMask), ScoresShape(io)), "the mask {} does not broadcast to the scores {}",
              io.Shape(kMask), ScoresShape(io));
    }
    if (ratio > 0) RequireSeed(io, kSeed);
    return shape;
  }

  static Tensor Mask(const Call& call) {
    if (!call.Has(kMask)) return {};
    const Tensor &query = call.In(kQuery), &given = call.In(kMask);
    const bool fit = given.rank() == 0 || given.stride(-1) == 0 || given.stride(-1) == 1;
    return (fit ? given : Dense(call.context(), given))
        .BroadcastTo({query.dim(0), query.dim(1), query.dim(2), call.In(kKey).dim(2)});
  }

  AttentionProblem Problem(const Call& call, const Tensor& mask) const {
    const Tensor &query = call.In(kQuery), &key = call.In(kKey), &value = call.In(kValue);
    return {.batch = query.dim(0),
            .heads = query.dim(1),
            .key_heads = key.dim(1),
            .queries = query.dim(2),
            .keys = key.dim(2),
            .head_size = query.dim(3),
            .value_size = value.dim(3),
            .query = Read(query),
            .key = Read(key),
            .value = Read(value),
            .mask = mask ? Read(mask) : Heads<const float>(),
            .scale = scale,
            .keys_after = causal ? 0 : -1,
            .zero_when_all_masked = true};
  }

  DropoutDraw Dropout(const Call& call) const {
    return {ratio > 0 ? static_cast<uint64_t>(ToInteger(call.In(kSeed))) : 0, ratio};
  }

  static double Operations(const AttentionProblem& problem) {
    return 2.0 * static_cast<double>(problem.batch * problem.heads * problem.queries) *
           static_cast<double>(problem.keys) * static_cast<double>(problem.head_size + problem.value_size);
  }
};

// PyTorch's scaled_dot_product_attention.
struct TrainingAttention : AttentionInputs {
  using AttentionInputs::AttentionInputs;

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonSingleType(io, kQuery, kMask);
    io.Out(0).shape = CheckedResult(io);
  }

  void Run(Call& call) const {
    const Tensor y = call.OutInOrder(0, kTokensOutermost);
    if (call.In(kKey).dim(2) == 0) return Zero(call.context(), y);
    const Tensor mask = Mask(call);
    AttentionProblem problem = Problem(call, mask);
    problem.output = Written(y);
    if (ratio == 0) return Attend(call.context(), problem);
    call.context().Note("attention with dropout", Operations(problem));
    AttendWithDropout(call.context(), problem, Dropout(call));
  }
};

// The gradients of the query, the key, the value and the scores, from the same inputs and the result's gradient.
struct TrainingAttentionGrad : AttentionInputs {
  static constexpr size_t kScores = 3;

  using AttentionInputs::AttentionInputs;

  void Infer(Shapes& io) const {
    for (const Input input : {kQuery, kKey, kValue}) io.Out(input) = io.In(input);
    const DataType type = io.Out(kScores).type = CommonSingleType(io, kQuery, kMask);
    io.Out(kScores).shape = ScoresShape(io);
    Require(io.Has(kGradient) && io.Type(kGradient) == type, "needs the gradient of the result, as {}", type);
    RequireShape(io, kGradient, "the gradient", CheckedResult(io));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor scores = call.Wants(kScores) ? call.Out(kScores) : Tensor();
    if (call.In(kGradient).size() == 0 || call.In(kKey).dim(2) == 0) {
      for (const Input input : {kQuery, kKey, kValue}) Zero(context, call.Out(input));
      if (scores) Zero(context, scores);
      return;
    }
    const Tensor mask = Mask(call);
    const AttentionProblem problem = Problem(call, mask);
    const int64_t sharing = problem.heads / problem.key_heads;
    const auto for_each_head = [&](Input input) {
      if (sharing == 1) return call.OutInOrder(input, kTokensOutermost);
      return Tensor(DataType::kFloat32, {problem.batch, problem.heads, problem.keys, call.In(input).dim(3)},
                    kTokensOutermost, context.memory());
    };
    const Tensor key = for_each_head(kKey), value = for_each_head(kValue);
    context.Note("attention gradient", 2 * Operations(problem));
    DifferentiateAttention(context, problem, Dropout(call),
                           {Read(call.In(kGradient)), Written(call.OutInOrder(kQuery, kTokensOutermost)), Written(key),
                            Written(value), Written(scores)});
    if (sharing == 1) return;
    for (const auto& [input, each] : {std::pair(kKey, key), std::pair(kValue, value)}) {
      const Tensor groups = each.ViewAs({problem.batch, problem.key_heads, sharing, problem.keys, each.dim(3)});
      call.Set(input, Reshaped(context, Folded(context, groups, {2}, Fold::kSum), call.OutShape(input)));
    }
  }
};

}  // namespace

Operators TrainingAttentionOps() {
  static constexpr Operator kOperators[] = {
      Define<TrainingAttention>("ortolan:TrainingAttention",
                                {.inputs = {3, 5}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
      Define<TrainingAttentionGrad>(
          "ortolan:TrainingAttentionGrad",
          {.inputs = {3, 6}, .outputs = {3, 4}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
