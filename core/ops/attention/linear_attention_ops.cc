// Attention as a recurrence: each head keeps a matrix that maps keys to values.

#include <algorithm>
#include <cmath>

#include "kernels/elementwise/vector_math.h"
#include "ops/attention/heads.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// The state of one head, which has a row for each element of a key.
struct State {
  float* data;
  int64_t rows, columns;

  // result = scale x^T state
  void Recall(const float* x, float scale, float* __restrict result) const {
    std::fill_n(result, columns, 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      const float factor = scale * x[row], *from = data + row * columns;
      for (int64_t i = 0; i < columns; ++i) result[i] += factor * from[i];
    }
  }

  // `step` is 0 where all rows share one factor.
  void Decay(const float* factors, int64_t step) const {
    for (int64_t row = 0; row < rows; ++row) {
      float* to = data + row * columns;
      Kernels<VectorMath>().combine(ScalarOp::kMultiply, to, 1, factors + row * step, 0, to, columns);
    }
  }

  void Learn(const float* key, const float* __restrict value) const {
    for (int64_t row = 0; row < rows; ++row) {
      const float factor = key[row];
      float* to = data + row * columns;
      for (int64_t i = 0; i < columns; ++i) to[i] += factor * value[i];
    }
  }
};

struct LinearAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kRate };
  enum Rule : uint8_t { kGated = 1, kDelta = 2 };

  int64_t query_heads, key_heads, state_heads, output_heads;
  int rule;
  float scale;

  explicit LinearAttention(const Attributes& attributes)
      : query_heads(HeadCount(attributes, "q_num_heads")),
        key_heads(HeadCount(attributes, "kv_num_heads")),
        state_heads(HeadCount(attributes, "v_num_heads", false)),
        rule(attributes.Choice<int>("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"})),
        scale(attributes.Float("scale", 0)) {
    Require(query_heads % key_heads == 0, "q_num_heads ({}) must be a multiple of kv_num_heads ({})", query_heads,
            key_heads);
    Require(state_heads == 0 || (query_heads == key_heads && state_heads % key_heads == 0),
            "v_num_heads ({}) must be a multiple of kv_num_heads ({}), and q_num_heads equal to that", state_heads,
            key_heads);
    if (state_heads == 0) state_heads = key_heads;
    output_heads = std::max(query_heads, state_heads);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, kQuery, kValue);
    io.Out(1).type = io.Out(2).type = io.Has(kPast) ? CommonFloatType(io, kPast, kPast) : io.Out(0).type;
    Require(io.Has(kDecay) == ((rule & kGated) != 0), "decay must be given for the gated rules, and only for them");
    Require(io.Has(kRate) == ((rule & kDelta) != 0), "beta must be given for the delta rules, and only for them");
    const Dims query = HeadsShape(io.Shape(kQuery, 3), "the query", query_heads),
               value = HeadsShape(io.Shape(kValue, 3), "the value", state_heads);
    const Dim &batch = query[0], &tokens = query[2], &rows = query[3], &columns = value[3];
    Require(rows != 0 && columns != 0, "the heads of the query and the value cannot be empty");
    io.Out(0).shape = Dims{batch, tokens, columns * output_heads};
    io.Out(1).shape = Dims{batch, state_heads, rows, columns};
    io.Out(2).shape = Dims{batch, tokens, state_heads, rows, columns};
    RequireShape(io, kKey, "the key", {batch, tokens, rows * key_heads});
    RequireShape(io, kValue, "the value", {batch, tokens, columns * state_heads});
    RequireShape(io, kPast, "past_state", {batch, state_heads, rows, columns});
    const auto check_gate = [&](size_t input, std::string_view role, const Dim& other_width) {
      if (!io.Has(input) || MayEqual(io.Shape(input), {batch, tokens, other_width})) return;
      RequireShape(io, input, role, {batch, tokens, state_heads});
    };
    check_gate(kDecay, "decay", rows * state_heads);
    check_gate(kRate, "beta", 1);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Shape& shape = call.In(kQuery).shape();
    const int64_t batch = shape[0], tokens = shape[1], rows = shape[2] / query_heads;
    const int64_t columns = call.In(kValue).dim(2) / state_heads, area = CheckedMultiply(rows, columns);
    Tensor output = call.Out(0), history = call.Wants(2) ? call.Out(2) : Tensor();
    Tensor states =
        call.Wants(1) ? call.Out(1) : call.Temporary(DataType::kFloat32, {batch, state_heads, rows, columns});
    call.Has(kPast) ? Copy(context, call.In(kPast), states) : Zero(context, states);

    // The part of a packed input that serves head `head` of `heads`, given that it has `own_heads`.
    const auto part = [&](size_t input, int64_t own_heads, int64_t token, int64_t head, int64_t heads) {
      const int64_t size = call.In(input).dim(2) / own_heads;
      return call.In(input).data<float>() + (token * own_heads + head * own_heads / heads) * size;
    };
    const float factor = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(rows));
    const int64_t readers = output_heads / state_heads;
    const int64_t decays = call.Has(kDecay) ? call.In(kDecay).dim(2) / state_heads : 0;
    const Scratch<float> scratch(context, std::max(rows, columns), context.threads());
    context.ParallelFor(batch * state_heads, static_cast<double>(tokens) * static_cast<double>(area), [&](Chunk chunk) {
      float* work = scratch.data(chunk.thread);
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const State state{states.data<float>() + item * area, rows, columns};
        const int64_t head = item % state_heads, first = item / state_heads * tokens;
        for (int64_t token = first; token < first + tokens; ++token) {
          context.CheckStop();
          const float* key = part(kKey, key_heads, token, head, state_heads);
          const float* value = part(kValue, state_heads, token, head, state_heads);
          if (decays > 0) {
            Kernels<VectorMath>().activate({ScalarOp::kExp}, part(kDecay, state_heads, token, head, state_heads), work,
                                           decays);
            state.Decay(work, decays > 1 ? 1 : 0);
          }
          if (call.Has(kRate)) {
            const float rate = *part(kRate, call.In(kRate).dim(2), token, head, state_heads);
            state.Recall(key, 1, work);
            for (int64_t i = 0; i < columns; ++i) work[i] = rate * (value[i] - work[i]);
            value = work;
          }
          state.Learn(key, value);
          if (history) std::copy_n(state.data, area, history.data<float>() + (token * state_heads + head) * area);
          for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
            state.Recall(part(kQuery, query_heads, token, reader, output_heads), factor,
                         output.data<float>() + (token * output_heads + reader) * columns);
          }
        }
      }
    });
  }
};

}  // namespace

Operators LinearAttentionOps() {
  static constexpr Traits kTraits = {.inputs = {3, 6}, .outputs = {1, 3}, .widen = Widen::kFloats};
  static constexpr Operator kOperators[] = {
      Define<LinearAttention>("LinearAttention", kTraits),
      Define<LinearAttention>("com.microsoft:LinearAttention", kTraits),
  };
  return kOperators;
}

}  // namespace ortolan
