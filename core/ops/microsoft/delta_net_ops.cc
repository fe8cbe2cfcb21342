// GatedDeltaNet: linear attention over packed sequences, together with the activations of its gates.

#include <algorithm>
#include <cmath>

#include "kernels/elementwise/vector_math.h"
#include "ops/attention/linear_attention.h"
#include "ops/attention/packed_sequences.h"
#include "ops/common/family.h"
#include "ops/math/combine.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// This operator stores each state as [value size, key size].
constexpr int64_t kTransposedStates[] = {0, 1, 3, 2};

Tensor ActivatedCopy(const Context& context, ScalarOp activation, const Tensor& x) {
  Tensor y(DataType::kFloat32, x.shape(), context.memory());
  context.ParallelFor(x.size(), 2, [&](Chunk chunk) {
    Kernels<VectorMath>().activate({activation}, x.data<float>() + chunk.begin, y.data<float>() + chunk.begin,
                                   chunk.size());
  });
  return y;
}

// Takes [tokens, heads, size], and scales each head to a length of 1.
Tensor UnitHeads(const Context& context, const Tensor& x) {
  const int64_t heads = x.dim(1), size = x.dim(2);
  Tensor y(DataType::kFloat32, x.shape(), context.memory());
  const VectorMath& math = Kernels<VectorMath>();
  context.ParallelFor(x.dim(0) * heads, 40 + static_cast<double>(size) / 4, [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      const float* from = x.data<float>() + row / heads * x.stride(0) + row % heads * size;
      const float factor = 1 / std::sqrt(math.dot(from, from, size) + 1e-12F);
      math.combine(ScalarOp::kMultiply, from, 1, &factor, 0, y.data<float>() + row * size, size);
    }
  });
  return y;
}

struct GatedDeltaNet {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kLengths,
    kDecay,
    kRate,
    kPast,
    kLogScale,
    kDecayBias,
    kCaptureCounts,
    kCaptures,
  };
  enum Output : uint8_t { kResult, kPresent, kUpdates };
  enum class DecayForm : uint8_t { kLogarithm, kSoftplus, kSigmoid };

  UpdateRule rule;
  DecayForm decay_form;
  bool sigmoid_rate, unit_heads;
  float scale, lowest_decay;
  int64_t capacity;

  explicit GatedDeltaNet(const Attributes& attributes)
      : rule(attributes),
        sigmoid_rate(attributes.Choice<bool>("beta_activation", "none", {"none", "sigmoid"})),
        unit_heads(attributes.Flag("qk_l2_norm")),
        scale(attributes.Float("scale", 0)),
        lowest_decay(attributes.Float("gate_lower_bound", -5)),
        capacity(CaptureCapacity(attributes)) {
    // Each activation has two names.
    const int name = attributes.Choice<int>("gate_activation", "none", {"none", "softplus", "qwen", "sigmoid", "kda"});
    decay_form = static_cast<DecayForm>((name + 1) / 2);
  }

  // The sizes of the heads. `tokens` is [tokens] or [batch, tokens].
  struct Sizes {
    Dims tokens;
    Dim key_heads, key_size, heads, value_size;

    Dims With(const Dims& more) const {
      Dims shape = tokens;
      shape.append(more.begin(), more.end());
      return shape;
    }
  };

  static Sizes SizesOf(const Shapes& io) {
    Require(io.Has(kKey) == io.Has(kValue), "the key and the value must be given together");
    const Dims& query = io.Shape(kQuery);
    const int64_t token_axes = std::ssize(query) - (io.Has(kKey) ? 2 : 1);
    Require(token_axes == 1 || (token_axes == 2 && !io.Has(kLengths)),
            "the query {} must have one axis of tokens or, without cu_seqlens, a batch and tokens", query);
    Sizes sizes{Dims(query.begin(), query.begin() + token_axes)};
    if (io.Has(kKey)) {
      const Dims& value = io.Shape(kValue, token_axes + 2);
      sizes = {sizes.tokens, query[token_axes], query.back(), value[token_axes], value.back()};
    } else {
      Require(io.Has(kPast), "a packed query, key and value need initial_state, which gives the sizes of their heads");
      const Dims& past = io.Shape(kPast, 4);
      Require(past[3] != 0, "the heads cannot be empty");
      sizes = {sizes.tokens, FloorDivide(query.back() - past[1] * past[2], past[3] * 2), past[3], past[1], past[2]};
      RequireShape(io, kQuery, "the packed query, key and value",
                   sizes.With({sizes.key_heads * sizes.key_size * 2 + sizes.heads * sizes.value_size}));
    }
    for (const Dim& size : {sizes.key_heads, sizes.key_size, sizes.heads, sizes.value_size}) {
      Require(MayBeAtLeast(size, 1), "the heads cannot be empty");
    }
    Require(MayEqual(FloorDivide(sizes.heads, sizes.key_heads) * sizes.key_heads, sizes.heads),
            "the value's {} heads do not divide among the key's {}", sizes.heads, sizes.key_heads);
    RequireShape(io, kKey, "the key", query);
    RequireShape(io, kValue, "the value", sizes.With({sizes.heads, sizes.value_size}));
    return sizes;
  }

  static Dim SequencesOf(const Shapes& io, const Dims& tokens) {
    if (io.Has(kLengths)) return SequenceCount(io, kLengths);
    if (tokens.size() == 2) return tokens[0];
    Require(io.Has(kPast), "needs cu_seqlens or initial_state, to tell the number of sequences");
    const Dim& count = io.Shape(kPast, 4)[0];
    Require(count != 0 && MayEqual(FloorDivide(tokens[0], count) * count, tokens[0]),
            "{} tokens do not divide into {} sequences", tokens[0], count);
    return count;
  }

  void Infer(Shapes& io) const {
    io.Out(kResult).type = CommonFloatType(io, kQuery, kValue);
    io.Out(kPresent).type = io.Out(kUpdates).type = DataType::kFloat32;
    for (const size_t input : {kQuery, kDecay, kRate, kPast, kLogScale, kDecayBias}) {
      Require(!io.Has(input) || CommonFloatType(io, input, input) != DataType::kFloat64, "does not take float64");
    }
    Require(io.Has(kDecay) == rule.gated, "decay must be given for the gated rules, and only for them");
    Require(io.Has(kRate) == rule.delta, "beta must be given for the delta rules, and only for them");
    const Sizes sizes = SizesOf(io);
    const Dim sequences = SequencesOf(io, sizes.tokens);
    io.Out(kResult).shape = sizes.With({sizes.heads, sizes.value_size});
    io.Out(kPresent).shape = Dims{sequences, sizes.heads, sizes.value_size, sizes.key_size};
    const bool decays_by_row = rule.gated && io.Shape(kDecay).size() == sizes.tokens.size() + 2;
    const Dims decay = decays_by_row ? Dims{sizes.heads, sizes.key_size} : Dims{sizes.heads};
    io.Out(kUpdates).shape = Dims{
        sequences, (Product(decay) + sizes.key_heads * sizes.key_size + sizes.heads * sizes.value_size) * capacity};

    RequireShape(io, kDecay, "decay", sizes.With(decay));
    RequireShape(io, kRate, "beta", sizes.With({sizes.heads}));
    RequireShape(io, kPast, "initial_state", {sequences, sizes.heads, sizes.value_size, sizes.key_size});
    RequireShape(io, kCaptures, "state_update_active", {1});
    CheckCaptureCounts(io, kCaptureCounts, capacity, sequences);
    if (decay_form == DecayForm::kLogarithm) return;
    Require(io.Has(kLogScale) && io.Has(kDecayBias), "gate_activation needs a_log and dt_bias");
    RequireShape(io, kLogScale, "a_log", {sizes.heads});
    const Dim biases = Product(io.Shape(kDecayBias));
    Require(MayEqual(biases, sizes.heads) || MayEqual(biases, Product(decay)), "dt_bias {} does not fit the decay {}",
            io.Shape(kDecayBias), sizes.With(decay));
  }

  // Takes and gives [tokens, heads, 1 or key size].
  Tensor LogDecay(const Call& call, const Tensor& given) const {
    if (decay_form == DecayForm::kLogarithm) return given;
    const Context& context = call.context();
    const int64_t heads = given.dim(1);
    const Tensor factors = ActivatedCopy(context, ScalarOp::kExp, call.In(kLogScale)).ViewAs({heads, 1});
    const Tensor& bias = call.In(kDecayBias);
    Tensor decay = call.Temporary(DataType::kFloat32, given.shape());
    CombineInto(context, ScalarOp::kAdd, given, bias.ViewAs({heads, bias.size() / heads}), decay);
    const bool softplus = decay_form == DecayForm::kSoftplus;
    if (softplus) decay = ActivatedCopy(context, ScalarOp::kSoftplus, decay);
    CombineInto(context, ScalarOp::kMultiply, decay, factors, decay);
    if (!softplus) decay = ActivatedCopy(context, ScalarOp::kSigmoid, decay);
    CombineInto(context, ScalarOp::kMultiply, decay, Tensor::Scalar(softplus ? -1.0F : lowest_decay), decay);
    return decay;
  }

  // Sets the query, the key and the value.
  void SplitInputs(const Call& call, int64_t key_size, LinearAttentionTask& task) const {
    const int64_t tokens = task.output.dim(0), heads = task.output.dim(1), value_size = task.output.dim(2);
    const Tensor& query = call.In(kQuery);
    if (call.Has(kKey)) {
      task.query = query.ViewAs({tokens, query.dim(-2), key_size});
      task.key = call.In(kKey).ViewAs(task.query.shape());
      task.value = call.In(kValue).ViewAs(task.output.shape());
    } else {
      const int64_t width = query.dim(-1), key_width = (width - heads * value_size) / 2;
      const auto part = [&](int64_t first, int64_t count, int64_t size) {
        return query.Strided({tokens, count, size}, {width, size, 1}, tokens > 0 ? first : 0);
      };
      task.query = part(0, key_width / key_size, key_size);
      task.key = part(key_width, key_width / key_size, key_size);
      task.value = part(2 * key_width, heads, value_size);
    }
    if (!unit_heads) return;
    task.query = UnitHeads(call.context(), task.query);
    task.key = UnitHeads(call.context(), task.key);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor result = call.Out(kResult);
    const int64_t tokens = result.SizeOfAxes(0, result.rank() - 2), heads = result.dim(-2), value_size = result.dim(-1);
    const int64_t key_size = call.In(call.Has(kKey) ? kKey : kPast).dim(-1);
    const int64_t sequences = call.Has(kLengths)   ? call.In(kLengths).size() - 1
                              : result.rank() == 4 ? result.dim(0)
                                                   : call.In(kPast).dim(0);
    const Tensor states = call.Temporary(DataType::kFloat32, {sequences, heads, key_size, value_size});
    std::vector<int64_t> starts =
        call.Has(kLengths) ? SequenceStarts(call.In(kLengths), tokens) : std::vector<int64_t>{0};
    while (std::ssize(starts) <= sequences) starts.push_back(starts.back() + tokens / sequences);

    LinearAttentionTask task = {
        .starts = starts, .scale = scale, .states = states, .output = result.ViewAs({tokens, heads, value_size})};
    SplitInputs(call, key_size, task);
    const int64_t decays = rule.gated && call.In(kDecay).rank() == result.rank() ? key_size : 1;
    if (rule.gated) task.decay = LogDecay(call, call.In(kDecay).ViewAs({tokens, heads, decays}));
    if (rule.delta) task.rate = call.In(kRate).ViewAs({tokens, heads, 1});
    if (rule.delta && sigmoid_rate) task.rate = ActivatedCopy(context, ScalarOp::kSigmoid, task.rate);
    const Tensor stored = states.Permuted(kTransposedStates);
    call.Has(kPast) ? Copy(context, call.In(kPast), stored) : Zero(context, states);

    // A row of state_update holds [capacity, heads, decays], then [capacity, key heads, key size] of keys, and then
    // [capacity, heads, value size] of deltas.
    Tensor updates = call.Wants(kUpdates) ? call.Out(kUpdates) : Tensor();
    if (updates) Zero(context, updates);
    const bool captures = updates && capacity > 0 && (!call.Has(kCaptures) || ToInteger(call.In(kCaptures)) != 0);
    const std::vector<int64_t> counts = captures ? ToIntegers(call.In(kCaptureCounts)) : std::vector<int64_t>();
    const int64_t key_heads = task.key.dim(1), group = heads / key_heads;
    AttendLinearly(context, task, [&](int64_t sequence, int64_t token, int64_t head, const LinearAttentionStep& step) {
      const int64_t slot = token - starts[sequence];
      if (!captures || slot >= std::min(capacity, counts[sequence])) return;
      float* to = updates.data<float>() + sequence * updates.dim(1);
      std::copy_n(step.decay, decays, to + (slot * heads + head) * decays);
      to += capacity * heads * decays;
      if (head % group == 0) std::copy_n(step.key, key_size, to + (slot * key_heads + head / group) * key_size);
      to += capacity * key_heads * key_size;
      std::copy_n(step.delta, value_size, to + (slot * heads + head) * value_size);
    });
    call.Set(kPresent, stored);
  }
};

}  // namespace

Operators DeltaNetOps() {
  static constexpr Operator kOperators[] = {
      Define<GatedDeltaNet>("com.microsoft:GatedDeltaNet",
                            {.inputs = {1, 11}, .outputs = {1, 3}, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
