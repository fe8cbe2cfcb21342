#include <algorithm>

#include "ops/attention/heads.h"
#include "ops/attention/linear_attention.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// In com.microsoft, kv_num_heads counts the heads of the value and the states alone. The key's follow from its width,
// and the query may have fewer, as in Qwen3.5.
struct LinearAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kRate };

  bool microsoft;
  int64_t query_heads, key_heads, state_heads, output_heads;
  UpdateRule rule;
  float scale;

  LinearAttention(const Attributes& attributes, bool microsoft)
      : microsoft(microsoft),
        query_heads(HeadCount(attributes, "q_num_heads")),
        key_heads(HeadCount(attributes, "kv_num_heads")),
        state_heads(HeadCount(attributes, "v_num_heads", false)),
        rule(attributes),
        scale(attributes.Float("scale", 0)) {
    Require(query_heads % key_heads == 0 || (microsoft && key_heads % query_heads == 0),
            "q_num_heads ({}) must be a multiple {}of kv_num_heads ({})", query_heads, microsoft ? "or a divisor " : "",
            key_heads);
    Require(state_heads == 0 || (query_heads == key_heads && state_heads % key_heads == 0),
            "v_num_heads ({}) must be a multiple of kv_num_heads ({}), and q_num_heads equal to that", state_heads,
            key_heads);
    Require(attributes.Int("state_window", 0) == 0, "does not support state_window");
    if (state_heads == 0) state_heads = key_heads;
    output_heads = std::max(query_heads, state_heads);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, kQuery, kValue);
    io.Out(1).type = io.Out(2).type = io.Has(kPast) ? CommonFloatType(io, kPast, kPast) : io.Out(0).type;
    Require(io.Out(0).type != DataType::kFloat64 && io.Out(1).type != DataType::kFloat64, "does not take float64");
    const Dims query = HeadsShape(io.Shape(kQuery, 3), "the query", query_heads),
               value = HeadsShape(io.Shape(kValue, 3), "the value", state_heads);
    const Dim &batch = query[0], &tokens = query[2], &rows = query[3], &columns = value[3];
    Require(rows != 0 && columns != 0, "the heads of the query and the value cannot be empty");
    io.Out(0).shape = Dims{batch, tokens, columns * output_heads};
    io.Out(1).shape = Dims{batch, state_heads, rows, columns};
    io.Out(2).shape = Dims{batch, tokens, state_heads, rows, columns};
    RequireShape(io, kValue, "the value", {batch, tokens, columns * state_heads});
    RequireShape(io, kPast, "past_state", {batch, state_heads, rows, columns});
    const auto check_gate = [&](size_t input, std::string_view role, bool used, const Dim& other_width) {
      Require(io.Has(input) || !used, "this update_rule needs {}", role);
      Require(!io.Has(input) || used || microsoft, "this update_rule takes no {}", role);
      if (!used || MayEqual(io.Shape(input), {batch, tokens, other_width})) return;
      RequireShape(io, input, role, {batch, tokens, state_heads});
    };
    check_gate(kDecay, "decay", rule.gated, rows * state_heads);
    check_gate(kRate, "beta", rule.delta, 1);
    const int64_t keys = microsoft ? io.Known(FloorDivide(io.Shape(kKey, 3)[2], rows)) : key_heads;
    Require(keys > 0 && state_heads % keys == 0, "the key {} must have a divisor of {} heads, each of size {}",
            io.Shape(kKey), state_heads, rows);
    RequireShape(io, kKey, "the key", {batch, tokens, rows * keys});
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Shape& shape = call.In(kQuery).shape();
    const int64_t batch = shape[0], tokens = shape[1], rows = shape[2] / query_heads;
    const int64_t columns = call.In(kValue).dim(2) / state_heads, area = CheckedMultiply(rows, columns);
    const auto in_heads = [&](const Tensor& x, int64_t heads) {
      return x.ViewAs({batch * tokens, heads, x.dim(2) / heads});
    };
    LinearAttentionTask task = {
        .query = in_heads(call.In(kQuery), query_heads),
        .key = in_heads(call.In(kKey), call.In(kKey).dim(2) / rows),
        .value = in_heads(call.In(kValue), state_heads),
        .decay = rule.gated ? in_heads(call.In(kDecay), state_heads) : Tensor(),
        .rate = rule.delta ? in_heads(call.In(kRate), call.In(kRate).dim(2)) : Tensor(),
        .scale = scale,
        .states = call.Wants(1) ? call.Out(1) : call.Temporary(DataType::kFloat32, {batch, state_heads, rows, columns}),
        .output = in_heads(call.Out(0), output_heads)};
    Shape starts;
    for (int64_t entry = 0; entry <= batch; ++entry) starts.push_back(entry * tokens);
    task.starts = starts;
    call.Has(kPast) ? Copy(context, call.In(kPast), task.states) : Zero(context, task.states);
    float* const history = call.Wants(2) ? call.Out(2).data<float>() : nullptr;
    AttendLinearly(context, task, [&](int64_t, int64_t token, int64_t head, const LinearAttentionStep& step) {
      if (history != nullptr) std::copy_n(step.state, area, history + (token * state_heads + head) * area);
    });
  }
};

bool LowerLinearAttentionGate(Patch& patch) {
  enum Input : uint8_t { kDecay, kBias, kScale, kRate };
  const Wire decay = patch.Op("Softplus", {AtLeastFloat32(patch.In(kDecay)) + patch.In(kBias)}) * patch.In(kScale);
  return patch.Replace(
      {InTypeOf(decay, patch.In(kDecay)), patch.Wants(1) ? patch.Op("Sigmoid", {patch.In(kRate)}) : Wire()});
}

// Normalises each head of the last axis, where a head is as long as the scale.
bool LowerGatedRmsNorm(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const Wire x = patch.In(0), scale = patch.In(1), size = patch.Op("Shape", {scale});
  const auto reshaped = [&](Wire value, Wire shape) { return patch.Op("Reshape", {value, shape}, {{"allowzero", 1}}); };
  const Wire heads = patch.Op("Shape", {x}, {{"start", -1}}) / size;
  const Wire in_heads = patch.Op("Concat", {patch.Op("Shape", {x}, {{"end", -1}}), heads, size}, {{"axis", 0}});
  const Wire normalized =
      patch.Op("RMSNormalization", {reshaped(x, in_heads), scale}, {{"epsilon", attributes.Float("epsilon", 1e-5F)}});
  const bool sigmoid = attributes.Choice<int>("activation", "silu", {"sigmoid", "silu", "swish"}) == 0;
  const Wire gate = sigmoid ? patch.Op("Sigmoid", {patch.In(2)}) : patch.Op("Swish", {patch.In(2)});
  return patch.Replace(reshaped(normalized, patch.Op("Shape", {x})) * gate);
}

}  // namespace

Operators LinearAttentionOps() {
  static constexpr Traits kTraits = {.inputs = {3, 6}, .outputs = {1, 3}, .widen = Widen::kFloats};
  static constexpr Operator kOperators[] = {
      Define<LinearAttention, false>("LinearAttention", kTraits),
      Define<LinearAttention, true>("com.microsoft:LinearAttention", kTraits),
      Decompose("com.microsoft:LinearAttentionGate", LowerLinearAttentionGate, "Add Cast Mul Sigmoid Softplus"),
      Decompose("com.microsoft:GatedRMSNorm", LowerGatedRmsNorm,
                "Concat Div Mul RMSNormalization Reshape Shape Sigmoid Swish"),
  };
  return kOperators;
}

}  // namespace ortolan
