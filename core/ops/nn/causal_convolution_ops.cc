// Depthwise convolutions along the tokens of a sequence. Their padding is the end of the previous call's input, which
// the caller passes on as a state.

#include <algorithm>

#include "kernels/elementwise/vector_math.h"
#include "ops/attention/packed_sequences.h"
#include "ops/common/family.h"
#include "ops/nn/conv.h"
#include "ops/nn/images.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

struct CausalConvolution {
  // Sequences are [batch, channels, tokens], with any strides. `past` and `bias` may be no tensor.
  struct Operands {
    Tensor x, weights, bias, past;
    Tensor y;  // Dense with the channels last.
    Tensor present;
  };

  int64_t dilation;
  bool swish;

  explicit CausalConvolution(const Attributes& attributes)
      : dilation(attributes.Int("dilation", 1)),
        swish(attributes.Choice<int>("activation", "none", {"none", "silu", "swish"}) != 0) {
    Require(dilation > 0, "dilation must be positive, got {}", dilation);
  }

  // Checks the weights, which are input 1, and the optional inputs. Gives the shape of the state.
  Dims StateShape(const Shapes& io, const Dim& batch, const Dim& channels, size_t bias, size_t past) const {
    const Dims& weights = io.Shape(1, 3);
    RequireShape(io, 1, "the weights", {channels, 1, weights[2]});
    Require(MayBeAtLeast(weights[2], 1), "the weights {} have no taps", weights);
    Dims state = {batch, channels, (weights[2] - 1) * dilation};
    RequireShape(io, bias, "the bias", {channels});
    RequireShape(io, past, "the past state", state);
    return state;
  }

  void Apply(const Context& context, Operands of) const {
    const int64_t channels = of.x.dim(1), length = of.x.dim(2), history = of.present.dim(2);
    const Tensor whole(of.x.type(), {of.x.dim(0), channels, CheckedAdd(history, length)}, ChannelsLast(3),
                       context.memory());
    const Tensor past = whole.Sliced(2, 0, history);
    of.past ? Copy(context, of.past, past) : Zero(context, past);
    Copy(context, of.x, whole.Sliced(2, history, length));
    Copy(context, whole.Sliced(2, length, history), of.present);
    if (of.y.size() == 0) return;
    const Convolution convolution({{"group", channels}, {"dilations", Shape{history == 0 ? 1 : dilation}}});
    convolution.Apply(context, whole, of.weights, of.bias, of.y);
    if (!swish) return;
    context.ParallelFor(of.y.size(), 1, [&](Chunk chunk) {
      float* values = of.y.data<float>() + chunk.begin;
      Kernels<VectorMath>().activate({ScalarOp::kSwish, 1}, values, values, chunk.size());
    });
  }
};

struct CausalConvWithState : CausalConvolution {
  enum Input : uint8_t { kX, kWeights, kBias, kPast };

  explicit CausalConvWithState(const Attributes& attributes) : CausalConvolution(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(kX);
    io.Out(1).type = CommonFloatType(io);
    const Dims& x = io.Shape(kX, 3);
    io.Out(1).shape = StateShape(io, x[0], x[1], kBias, kPast);
  }

  void Run(Call& call) const {
    const auto optional = [&](size_t input) { return call.Has(input) ? call.In(input) : Tensor(); };
    const Shape order = ChannelsLast(3);
    Apply(call.context(), {call.In(kX), call.In(kWeights), optional(kBias), optional(kPast), call.OutInOrder(0, order),
                           call.OutInOrder(1, order)});
  }
};

// With channels_last, the input and the states are [batch, tokens, ...], where all later axes count as channels.
bool LowerMicrosoftCausalConv(Patch& patch) {
  using enum CausalConvWithState::Input;
  const Attributes& attributes = patch.attributes();
  Require(attributes.Int("ndim", 1) == 1, "ndim must be 1, got {}", attributes.Int("ndim", 1));
  for (const char* name :
       {"state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"}) {
    Require(attributes.Int(name, 0) == 0, "does not support {}", name);
  }
  Require(attributes.Int("state_channels_last", -1) == -1, "does not support state_channels_last");
  Wires inputs = patch.Inputs();
  if (!attributes.Flag("channels_last")) return patch.Replace(patch.Op("CausalConvWithState", inputs, attributes, 2));

  const auto transposed = [&](Wire x) { return patch.Op("Transpose", {x}, {{"perm", Shape{0, 2, 1}}}); };
  const auto with_channels = [&](Wire x, Wire channels) {
    return patch.Op("Reshape", {x, patch.Op("Concat", {patch.Ints({0, 0}), channels}, {{"axis", 0}})});
  };
  const Wire count = patch.Op("Shape", {patch.In(kWeights)}, {{"end", 1}});
  const Wire axes = patch.Op("Shape", {patch.In(kX)}, {{"start", 2}});
  for (const size_t input : {kX, kPast}) {
    if (patch.Optional(input)) inputs[input] = transposed(with_channels(inputs[input], count));
  }
  Wires outputs = patch.Op("CausalConvWithState", inputs, attributes, 2);
  for (Wire& output : outputs) output = with_channels(transposed(output), axes);
  return patch.Replace(outputs);
}

// The same for packed sequences [tokens, channels].
struct VarlenCausalConv : CausalConvolution {
  enum Input : uint8_t { kX, kWeights, kLengths, kBias, kPast, kCaptureCounts };
  enum Output : uint8_t { kResult, kPresent, kUpdates };

  int64_t capacity;

  explicit VarlenCausalConv(const Attributes& attributes)
      : CausalConvolution(attributes), capacity(CaptureCapacity(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(kResult) = io.In(kX);
    const DataType type = io.Out(kPresent).type = io.Out(kUpdates).type = CommonFloatType(io, kX, kWeights);
    Require(io.Has(kPast) && io.CommonType(kBias, kPast) == type, "needs initial_state and any bias as {}", type);
    const Dim sequences = SequenceCount(io, kLengths), channels = io.Shape(kX, 2)[1];
    io.Out(kPresent).shape = StateShape(io, sequences, channels, kBias, kPast);
    io.Out(kUpdates).shape = Dims{sequences, capacity, channels};
    CheckCaptureCounts(io, kCaptureCounts, capacity, sequences);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor &x = call.In(kX), y = call.Out(kResult), present = call.Out(kPresent);
    const Tensor updates = call.Wants(kUpdates) && capacity > 0 ? call.Out(kUpdates) : Tensor();
    if (call.Wants(kUpdates)) Zero(context, updates ? updates : call.Out(kUpdates));
    const std::vector<int64_t> starts = SequenceStarts(call.In(kLengths), x.dim(0));
    const std::vector<int64_t> counts = updates ? ToIntegers(call.In(kCaptureCounts)) : std::vector<int64_t>();
    for (int64_t sequence = 0; sequence < present.dim(0); ++sequence) {
      context.CheckStop();
      const int64_t first = starts[sequence], length = starts[sequence + 1] - first;
      const auto own = [&](const Tensor& all) {
        return WithNewAxis(all.Sliced(0, first, length), 0).Permuted(Shape{0, 2, 1});
      };
      Apply(context, {own(x), call.In(kWeights), call.Has(kBias) ? call.In(kBias) : Tensor(),
                      call.In(kPast).Sliced(0, sequence, 1), own(y), present.Sliced(0, sequence, 1)});
      if (!updates) continue;
      const int64_t count = std::clamp<int64_t>(counts[sequence], 0, std::min(capacity, length));
      Copy(context, x.Sliced(0, first, count), Selected(updates, 0, sequence).Sliced(0, 0, count));
    }
  }
};

}  // namespace

Operators CausalConvolutionOps() {
  static constexpr Operator kOperators[] = {
      Define<CausalConvWithState>(
          "CausalConvWithState",
          {.inputs = {2, 4}, .outputs = 2, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
      Decompose("com.microsoft:CausalConvWithState", LowerMicrosoftCausalConv,
                "CausalConvWithState Concat Reshape Shape Transpose"),
      Define<VarlenCausalConv>("com.microsoft:VarlenCausalConvWithState",
                               {.inputs = {3, 6}, .outputs = {2, 3}, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
