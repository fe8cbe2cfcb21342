#include "providers/cpu/ops/subpixel_conv.h"

#include "graph/call.h"
#include "graph/shapes.h"
#include "graph/weight_loader.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"
#include "ops/nn/transposed_conv.h"
#include "passes/engine/pattern.h"

namespace ortolan {
namespace {

constexpr Operator kInterleaveRecord = {kInterleave, {.strided = Traits::kAllInputs}};

// The channels of the input are [groups, phases along each axis..., outputs]. The pads of `axes` are cut off.
struct Interleave {
  int64_t groups, outputs;
  WindowAxes axes;

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    Dims shape = io.Shape(0, std::ssize(axes) + 2);
    shape[1] = groups * outputs;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Dim whole = shape[i + 2] * axes[i].stride;
      shape[i + 2] = whole - axes[i].pad_before - axes[i].pad_after;
      Require(MayBeAtLeast(shape[i + 2], 0), "the pads take more than the {} positions of axis {} of the output", whole,
              i + 2);
    }
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Shape order = ChannelsLast(call.In(0).rank());
    const Tensor x = DenseInOrder(call.context(), call.In(0), order);
    // The phases of a single axis follow each other in memory already.
    if (groups == 1 && axes.size() == 1) {
      return call.Set(0, x.Strided(call.OutShape(0), {x.dim(1) * x.dim(2), 1, outputs}, axes[0].pad_before * outputs));
    }
    const Tensor y = call.OutInOrder(0, order);
    CopyPhases(call.context(), x, y, 0,
               {{y.dim(0), groups, outputs}, {x.stride(0), x.dim(1) / groups, 1}, {y.stride(0), outputs, 1}});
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

  // The phases of an axis that is cut differ in length, and so are copied one by one.
  void CopyPhases(const Context& context, const Tensor& x, const Tensor& y, size_t index, const Part& part) const {
    if (index == axes.size()) {
      return Copy(context, x.Strided(part.shape, part.from_strides, part.from),
                  y.Strided(part.shape, part.to_strides, part.to));
    }
    const WindowAxis& axis = axes[index];
    const int64_t from_step = x.strides()[index + 2], to_step = y.strides()[index + 2], size = y.shape()[index + 2];
    const int64_t phase_step =
        outputs * Volume(std::span(axes.data(), axes.size()).subspan(index + 1), &WindowAxis::stride);
    if (axis.pad_before == 0 && axis.pad_after == 0) {
      const Part whole = part.With(size / axis.stride, from_step, axis.stride * to_step);
      return CopyPhases(context, x, y, index + 1, whole.With(axis.stride, phase_step, to_step));
    }
    for (int64_t first = 0; first < std::min(axis.stride, size); ++first) {
      Part phase = part.With(CeilDivide(size - first, axis.stride), from_step, axis.stride * to_step);
      const int64_t position = first + axis.pad_before;
      phase.from += position / axis.stride * from_step + position % axis.stride * phase_step;
      phase.to += first * to_step;
      CopyPhases(context, x, y, index + 1, phase);
    }
  }
};

// From [groups * inputs, outputs, kernel...] to [groups * phases * outputs, inputs, kernel / stride...], with the taps
// of each phase reversed.
Tensor SubpixelWeights(const Context& context, const Tensor& weights, const Interleave& interleave) {
  const int64_t inputs = weights.dim(0) / interleave.groups;
  Shape shape = {interleave.groups}, strides = {inputs * weights.stride(0)};
  Shape result = {interleave.groups * interleave.outputs * Volume(interleave.axes, &WindowAxis::stride), inputs};
  for (size_t i = 0; i < interleave.axes.size(); ++i) {
    shape.push_back(interleave.axes[i].stride);
    strides.push_back(weights.strides()[i + 2]);
  }
  for (const int64_t axis : {1, 0}) {
    shape.push_back(axis == 1 ? interleave.outputs : inputs);
    strides.push_back(weights.stride(axis));
  }
  int64_t last_taps = 0;
  for (size_t i = 0; i < interleave.axes.size(); ++i) {
    result.push_back(weights.shape()[i + 2] / interleave.axes[i].stride);
    shape.push_back(result.back());
    strides.push_back(-interleave.axes[i].stride * weights.strides()[i + 2]);
    last_taps -= (result.back() - 1) * strides.back();
  }
  const Recipe recipe = {Format("subpixels {} {}", shape, strides), nullptr, {weights}};
  return Rearranged(context, weights.type(), result, recipe, [=](const Context& later) {
    Tensor moved(weights.type(), shape);
    Copy(later, weights.Strided(shape, strides, last_taps), moved);
    return moved.ViewAs(result);
  });
}

}  // namespace

bool ConvolveSubpixels(Patch& patch, const Context& context) {
  const Tensor& weights = StoredWeights(patch.In(1).edge())->constant;
  if (!weights || patch.In(1).type() != DataType::kFloat32) return false;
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
  if (weights.size() == 0 || x.rank() != weights.rank() || weights.rank() > 2 + Window::kAxes ||
      weights.dim(0) % transposed.groups != 0 || (bias && !bias.constant()) || transposed.sliding.same() ||
      !transposed.output_shape.empty()) {
    return false;
  }
  Interleave interleave = {transposed.groups, weights.dim(1), {}};
  Shape padded_shape = weights.shape();
  std::vector<int64_t> pads(2 * (weights.rank() - 2));
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    WindowAxis axis = transposed.sliding.Declared(i);
    int64_t& kernel = padded_shape[i + 2];
    axis.pad_after -= transposed.output_padding.empty() ? 0 : transposed.output_padding[i];
    if (zeros && axis.stride <= kernel) {
      const int64_t more = RoundUp(kernel - std::min<int64_t>(0, axis.pad_after), axis.stride) - kernel;
      kernel += more;
      axis.pad_after += more;
    }
    if (axis.dilation > 1 || kernel % axis.stride != 0 || axis.pad_after < 0) return false;
    // Where all phases of a pixel would be cut off, the convolution leaves it out.
    for (const auto& [pad, cut] :
         {std::pair{&pads[i], &axis.pad_before}, {&pads[pads.size() / 2 + i], &axis.pad_after}}) {
      const int64_t full = kernel / axis.stride - 1, spared = std::min(full, *cut / axis.stride);
      *pad = full - spared;
      *cut -= spared * axis.stride;
    }
    interleave.axes.push_back(axis);
  }
  if (padded_shape != weights.shape()) {
    const Tensor padded(weights.type(), padded_shape);
    Copy(context, zeros, padded.Permuted(ChannelsLast(padded.rank())));
    Copy(context, weights, padded.Strided(weights.shape(), padded.strides()));
    weights = padded;
  }
  const Tensor filter = SubpixelWeights(context, weights, interleave);
  Wires inputs = {x, as_input(filter)};
  if (bias) {
    const Tensor repeated(bias.type(),
                          {interleave.groups, Volume(interleave.axes, &WindowAxis::stride), interleave.outputs});
    Copy(context, bias.constant()->ViewAs({interleave.groups, 1, interleave.outputs}), repeated);
    inputs.push_back(patch.Constant(repeated.ViewAs({filter.dim(0)})));
  }
  const Wire phases = patch.Op("Conv", inputs, {{"pads", pads}, {"group", interleave.groups}});
  const auto is_idle = [](const WindowAxis& axis) { return axis.stride == 1 && axis.pad_before + axis.pad_after == 0; };
  if (std::ranges::all_of(interleave.axes, is_idle)) return patch.Replace(phases);
  return patch.Replace(patch.Op(kInterleaveRecord, Share(new OperationOf(std::move(interleave))), {phases}));
}

bool ActivateBeforeInterleaving(Patch& patch, const Context& /*context*/) {
  Node* interleave = MadeBy(patch.root().In(0), kInterleave);
  if (interleave == nullptr || !ActivationOf(patch.root())) return false;
  patch.Absorb(*interleave);
  Wires inputs = patch.Inputs();
  inputs[0] = patch.Use(interleave->In(0));
  return patch.Replace(
      patch.Op(kInterleaveRecord, interleave->operation, {patch.Op(patch.root().op, inputs, patch.attributes())}));
}

}  // namespace ortolan
