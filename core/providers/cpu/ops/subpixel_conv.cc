#include "providers/cpu/ops/subpixel_conv.h"

#include <algorithm>
#include <utility>

#include "graph/call.h"
#include "graph/shapes.h"
#include "kernels/conv/window_geometry.h"
#include "ops/common/conversions.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"
#include "ops/nn/conv.h"
#include "ops/nn/transposed_conv.h"
#include "passes/engine/pattern.h"

namespace ortolan {
namespace {

constexpr Operator kInterleaveRecord = {kInterleave, {.inputs = {1, Arity::kAny}, .strided = Traits::kAllInputs}};

// Neighbouring phases of an axis that have equally many taps, and so share a convolution.
struct Phases {
  IndexRange range;
  int64_t taps;
  int64_t pad_before, pad_after;  // Of the convolution.
  int64_t skipped;                // The whole strides before its first output.
};

struct InterleavedAxis {
  int64_t stride, cropped;  // The positions that are cut off at the start.
  int64_t extra;            // The size of the result, less `stride` times that of input 0.
  SmallVector<Phases, 2> phases;
};

// It has an input for each choice of Phases along all axes. Its channels are [groups, phases along each axis...,
// outputs].
struct Interleave {
  using Choice = SmallVector<Phases, Window::kAxes>;

  int64_t groups, outputs;
  std::vector<InterleavedAxis> axes;

  size_t InputCount() const {
    size_t count = 1;
    for (const InterleavedAxis& axis : axes) count *= axis.phases.size();
    return count;
  }

  Choice PhasesOf(size_t input) const {
    Choice choice;
    for (const InterleavedAxis& axis : axes) {
      choice.push_back(axis.phases[input % axis.phases.size()]);
      input /= axis.phases.size();
    }
    return choice;
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    Dims shape = io.Shape(0, std::ssize(axes) + 2);
    shape[1] = groups * outputs;
    for (size_t i = 0; i < axes.size(); ++i) {
      shape[i + 2] = shape[i + 2] * axes[i].stride + axes[i].extra;
      Require(MayBeAtLeast(shape[i + 2], 0), "the pads take more than all positions of axis {} of the output", i + 2);
    }
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Shape order = ChannelsLast(call.In(0).rank());
    // The phases of a single axis and input follow each other in memory already.
    if (groups == 1 && axes.size() == 1 && call.InputCount() == 1) {
      const Tensor x = DenseInOrder(call.context(), call.In(0), order);
      const int64_t first = axes[0].cropped - axes[0].phases[0].skipped * axes[0].stride;
      return call.Set(0, x.Strided(call.OutShape(0), {x.dim(1) * x.dim(2), 1, outputs}, first * outputs));
    }
    const Tensor y = call.OutInOrder(0, order);
    for (size_t input = 0; input < call.InputCount(); ++input) {
      const Tensor x = DenseInOrder(call.context(), call.In(input), order);
      const int64_t group_channels = x.dim(1) / groups;
      CopyPhases(call.context(), x, y, PhasesOf(input), 0, group_channels,
                 {{y.dim(0), groups, outputs}, {x.stride(0), group_channels, 1}, {y.stride(0), outputs, 1}});
    }
  }

  // A strided part of the input, and its place in the output.
  struct Part {
    Shape shape, from_strides, to_strides;
    int64_t from = 0, to = 0;

    Part With(int64_t size, int64_t from_stride, int64_t to_stride) const {
      Part part = *this;
      part.shape.push_back(size);
      part.from_strides.push_back(from_stride);
      part.to_strides.push_back(to_stride);
      return part;
    }
  };

  // The phases of an axis that is cut differ in length, and so are copied one by one. Together they take `channels`.
  void CopyPhases(const Context& context, const Tensor& x, const Tensor& y, const Choice& choice, size_t index,
                  int64_t channels, const Part& part) const {
    if (index == axes.size()) {
      return Copy(context, x.Strided(part.shape, part.from_strides, part.from),
                  y.Strided(part.shape, part.to_strides, part.to));
    }
    const IndexRange phases = choice[index].range;
    const int64_t stride = axes[index].stride, cropped = axes[index].cropped - choice[index].skipped * stride;
    const int64_t from_step = x.strides()[index + 2], to_step = y.strides()[index + 2], size = y.shape()[index + 2];
    const int64_t phase_step = channels / phases.size();
    if (cropped == 0 && size % stride == 0) {
      Part whole = part.With(size / stride, from_step, stride * to_step).With(phases.size(), phase_step, to_step);
      whole.to += phases.begin * to_step;
      return CopyPhases(context, x, y, choice, index + 1, phase_step, whole);
    }
    for (int64_t phase = phases.begin; phase < phases.end; ++phase) {
      const int64_t skipped = StepsBelow(cropped - phase, stride), first = skipped * stride + phase - cropped;
      if (first >= size) continue;
      Part one = part.With(CeilDivide(size - first, stride), from_step, stride * to_step);
      one.from += skipped * from_step + (phase - phases.begin) * phase_step;
      one.to += first * to_step;
      CopyPhases(context, x, y, choice, index + 1, phase_step, one);
    }
  }
};

// The kernel covers the stride, and has a dilation only if that is 1. The pad after the output may be negative.
InterleavedAxis SplitIntoPhases(const WindowAxis& axis) {
  const int64_t span = (axis.kernel - 1) * axis.dilation + 1, longer = axis.kernel % axis.stride;
  InterleavedAxis split = {axis.stride, axis.pad_before};
  for (const IndexRange range : {IndexRange{0, longer}, IndexRange{longer, axis.stride}}) {
    if (range.size() == 0) continue;
    const int64_t taps = CeilDivide(axis.kernel - range.begin, axis.stride), reach = (taps - 1) * axis.dilation;
    // The convolution leaves out the pixels at which all its phases would be cut off. But where there are two, each
    // keeps as many as the input has, or the few outputs of a tiny image could leave it with none.
    const int64_t after = std::max<int64_t>(0, (span - axis.pad_after - 1 - range.begin) / axis.stride);
    const int64_t unread = StepsBelow(axis.pad_before - (range.end - 1), axis.stride);
    const int64_t skipped = std::min({unread, reach, longer > 0 ? after : reach});
    split.phases.push_back({range, taps, reach - skipped, after, skipped});
  }
  const Phases& first = split.phases[0];
  split.extra = span - axis.pad_before - axis.pad_after - (1 + first.pad_after - first.skipped) * axis.stride;
  return split;
}

// Spreads the taps of a strided axis out by their dilation, and pads a kernel to its stride, with `zeros` for each
// output channel. Gives no tensor if most of the work would then be on those.
Tensor WithoutGaps(const Context& context, const Tensor& weights, const Tensor& zeros, WindowAxes& axes) {
  constexpr double kMostGrowth = 64;
  Shape shape = weights.shape(), steps(shape.size(), 1);
  double growth = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    if (axis.stride == 1) continue;
    const int64_t span = (axis.kernel - 1) * axis.dilation + 1, kernel = std::max(span, axis.stride);
    growth *= static_cast<double>(kernel) / static_cast<double>(axis.kernel);
    steps[i + 2] = std::exchange(axis.dilation, 1);
    axis.pad_after += kernel - span;
    shape[i + 2] = axis.kernel = kernel;
  }
  if (shape == weights.shape()) return weights;
  if (!zeros || growth > kMostGrowth) return {};
  const Tensor padded(weights.type(), shape);
  Copy(context, zeros, padded.Permuted(ChannelsLast(padded.rank())));
  for (size_t axis = 0; axis < steps.size(); ++axis) steps[axis] *= padded.strides()[axis];
  Copy(context, weights, padded.Strided(weights.shape(), steps));
  return padded;
}

// From [groups * inputs, outputs, kernel...] to [groups * phases * outputs, inputs, taps...], with the taps
// of each phase reversed.
Tensor SubpixelWeights(const Context& context, const Tensor& weights, const Interleave& interleave,
                       const Interleave::Choice& choice) {
  const int64_t inputs = weights.dim(0) / interleave.groups;
  const Shape steps = DenseStrides(weights.shape());
  Shape shape = {interleave.groups}, strides = {inputs * steps[0]};
  Shape result = {interleave.groups * interleave.outputs, inputs};
  int64_t start = 0;
  for (size_t i = 0; i < choice.size(); ++i) {
    shape.push_back(choice[i].range.size());
    strides.push_back(steps[i + 2]);
    result[0] *= shape.back();
    start += choice[i].range.begin * strides.back();
  }
  for (const int64_t axis : {1, 0}) {
    shape.push_back(axis == 1 ? interleave.outputs : inputs);
    strides.push_back(steps[axis]);
  }
  for (size_t i = 0; i < choice.size(); ++i) {
    result.push_back(choice[i].taps);
    shape.push_back(choice[i].taps);
    strides.push_back(-interleave.axes[i].stride * steps[i + 2]);
    start -= (choice[i].taps - 1) * strides.back();
  }
  const Recipe recipe = {Format("subpixels {} {} {}", shape, strides, start), nullptr, {weights}};
  const size_t input_axis = choice.size() + 2;
  const auto move = [=](const Context& later, IndexRange groups, IndexRange own_inputs) {
    Shape part = shape, own = result;
    part[0] = groups.size();
    part[input_axis] = own[1] = own_inputs.size();
    own[0] = result[0] / shape[0] * groups.size();
    const Tensor moved(weights.type(), part, later.memory());
    // With all their inputs, several groups are one run of the given weights.
    part[0] = own_inputs.size() == inputs ? groups.size() : 1;
    for (int64_t group = 0; group < groups.size(); group += part[0]) {
      const int64_t first = (groups.begin + group) * inputs + own_inputs.begin;
      const Tensor given = Dense(later, ReadSlices(weights, 0, first, part[0] * own_inputs.size()));
      Copy(later, given.Strided(part, strides, start), moved.Sliced(0, group, part[0]));
    }
    return moved.ViewAs(own);
  };
  const auto by_inputs = [=](const Context& later, int64_t first, int64_t count) {
    return move(later, {0, shape[0]}, {first, first + count});
  };
  const auto by_outputs = [=, rows = result[0] / shape[0]](const Context& later, int64_t first, int64_t count) {
    return move(later, {first / rows, CeilDivide(first + count, rows)}, {0, inputs}).Sliced(0, first % rows, count);
  };
  return inputs >= interleave.groups ? RearrangedInSlices(context, weights.type(), result, 1, recipe, by_inputs)
                                     : RearrangedInSlices(context, weights.type(), result, 0, recipe, by_outputs);
}

// The windows of a ConvTranspose on its result, unless their pads depend on sizes that are not known.
std::optional<WindowAxes> WindowsOf(const Node& node, const TransposedSliding& transposed, const Shape& weights) {
  const std::optional<Dims>&x = node.In(0)->info.shape, &y = node.outputs.front()->info.shape;
  if (!x || !y || x->size() != weights.size()) return std::nullopt;
  WindowAxes axes;
  for (size_t i = 0; i + 2 < weights.size(); ++i) {
    const Dim pads = transposed.Unpadded(i, (*x)[i + 2], weights[i + 2]) - (*y)[i + 2];
    if (!pads.known()) return std::nullopt;
    WindowAxis axis = transposed.sliding.Declared(i);
    axis.kernel = weights[i + 2];
    axis.pad_before = transposed.PadBefore(i, pads.value());
    axis.pad_after =
        pads.value() - axis.pad_before - (transposed.output_padding.empty() ? 0 : transposed.output_padding[i]);
    // The pads of a Conv have a limit.
    if (axis.kernel * axis.dilation + std::abs(axis.pad_after) > Sliding::kLargest) return std::nullopt;
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

bool ConvolveSubpixels(Patch& patch, const Context& context) {
  const Tensor& weights = StoredWeights(patch.In(1).edge())->constant;
  if (!weights || patch.In(1).type() != DataType::kFloat32) return false;
  // The operator's own depthwise kernel needs no interleaving.
  const int64_t groups = GroupCount(patch.attributes(), "group");
  if (groups > 1 && weights.rank() > 2 && weights.SizeOfAxes(0, 2) == groups &&
      std::ranges::any_of(patch.attributes().Ints("strides"), [](int64_t stride) { return stride > 1; })) {
    return false;
  }
  return ReplaceBySubpixels(patch, context, weights, {}, [&](const Tensor& filter) {
    // Weights in 16 bits stay so.
    const Node* widening = patch.In(1).edge()->producer();
    const Wire stored = patch.Constant(filter);
    return widening != nullptr ? patch.Op(*widening->record, widening->operation, {stored}) : stored;
  });
}

bool ReplaceBySubpixels(Patch& patch, const Context& context, Tensor weights, const Tensor& zeros,
                        FunctionRef<Wire(const Tensor& filter)> as_input) {
  const TransposedSliding transposed(patch.attributes());
  const Wire x = patch.In(0), bias = patch.Optional(2);
  if (weights.size() == 0 || weights.rank() > 2 + Window::kAxes || weights.dim(0) % transposed.groups != 0 ||
      (bias && !bias.constant()))
    return false;
  std::optional<WindowAxes> axes = WindowsOf(patch.root(), transposed, weights.shape());
  weights = axes ? WithoutGaps(context, weights, zeros, *axes) : Tensor();
  if (!weights) return false;
  Interleave interleave = {transposed.groups, weights.dim(1), {}};
  std::vector<int64_t> dilations;
  for (const WindowAxis& axis : *axes) {
    interleave.axes.push_back(SplitIntoPhases(axis));
    dilations.push_back(axis.dilation);
  }

  Wires parts;
  while (parts.size() < interleave.InputCount()) {
    const Interleave::Choice choice = interleave.PhasesOf(parts.size());
    const Tensor filter = SubpixelWeights(context, weights, interleave, choice);
    Wires inputs = {x, as_input(filter)};
    if (bias) {
      const Tensor repeated(bias.type(),
                            {interleave.groups, filter.dim(0) / bias.constant()->size(), interleave.outputs});
      Copy(context, bias.constant()->ViewAs({interleave.groups, 1, interleave.outputs}), repeated);
      inputs.push_back(patch.Constant(repeated.ViewAs({filter.dim(0)})));
    }
    std::vector<int64_t> pads;
    for (const Phases& phases : choice) pads.push_back(phases.pad_before);
    for (const Phases& phases : choice) pads.push_back(phases.pad_after);
    parts.push_back(patch.Op("Conv", inputs, {{"pads", pads}, {"dilations", dilations}, {"group", interleave.groups}}));
  }
  const auto is_idle = [](const InterleavedAxis& axis) { return axis.stride == 1 && axis.extra == 0; };
  if (std::ranges::all_of(interleave.axes, is_idle)) return patch.Replace(parts[0]);
  return patch.Replace(patch.Op(kInterleaveRecord, Share(new OperationOf(std::move(interleave))), parts));
}

bool ActivateBeforeInterleaving(Patch& patch, const Context& /*context*/) {
  Node* interleave = MadeBy(patch.root().In(0), kInterleave);
  if (interleave == nullptr || !ActivationOf(patch.root())) return false;
  patch.Absorb(*interleave);
  Wires inputs = patch.Inputs(), parts;
  for (Edge* part : interleave->inputs) {
    inputs[0] = patch.Use(part);
    parts.push_back(patch.Op(patch.root().op, inputs, patch.attributes()));
  }
  return patch.Replace(patch.Op(kInterleaveRecord, interleave->operation, parts));
}

}  // namespace ortolan
