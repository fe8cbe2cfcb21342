#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/conv/window_geometry.h"
#include "kernels/elementwise/vector_math.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/math/scalar_step.h"
#include "ops/nn/conv.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/conv_rewrites/rewrites.h"

namespace ortolan {
namespace {

// Whether a Conv node has one group, and float32 constants for its weights and any bias.
bool HasPlainWeights(const Node& conv) {
  const Tensor& weights = conv.In(1)->constant;
  return weights && weights.type() == DataType::kFloat32 && weights.size() > 0 && weights.rank() >= 3 &&
         conv.attributes.Int("group", 1) == 1 && (conv.In(2) == nullptr || conv.In(2)->constant);
}

// A dense copy that outlives the load.
Tensor Copied(const Context& context, const Tensor& view) {
  Tensor copy(view.type(), view.shape());
  Copy(context, view, copy);
  return copy;
}

// Pieces of whole output channels.
std::vector<WeightPiece> PiecesByOutputs(const Context& context, const Tensor& weights) {
  Shape multiples = weights.shape();
  multiples[0] = 1;
  return PiecesOf(context, weights, multiples);
}

// For each channel along an axis, whether all its weights count as zero.
Tensor DeadChannels(const Context& context, const Tensor& weights, int64_t axis) {
  return Derived({Format("dead channels on axis {}", axis), nullptr, {weights}}, [&] {
    Tensor dead = Copied(context, Tensor::Scalar(true).BroadcastTo({weights.dim(axis)}));
    const int64_t run = weights.SizeOfAxes(axis + 1, weights.rank());
    for (const WeightPiece& piece : PiecesByOutputs(context, weights)) {
      const Tensor part = WithoutSubnormals(context, Dense(piece.context, piece.Read()), weights);
      const float* values = part.data<float>();
      bool* own = dead.data<bool>() + piece.Along(axis).begin;
      for (int64_t index = 0; index * run < part.size(); ++index, values += run) {
        bool& is_dead = own[index % part.dim(axis)];
        is_dead = is_dead && std::all_of(values, values + run, [](float weight) { return weight == 0; });
      }
    }
    return dead;
  });
}

// A size for a large input, by which to compare sizes that are not known. 0 if there is none.
double TypicalPixels(const Dims& image) {
  const Dim symbols[] = {4096};
  double pixels = 1;
  for (const Dim& size : Spatial(image)) {
    std::vector<int64_t> code;
    if (!Encode(size, [](const Dim& /*symbol*/) { return std::optional<int64_t>(0); }, code)) return 0;
    std::span<const int64_t> rest = code;
    try {
      pixels *= static_cast<double>(Decode(rest, symbols).value());
    } catch (const Error&) {  // It divides by zero there, or overflows.
      return 0;
    }
  }
  return pixels;
}

// The Resize that makes an image, if it treats all channels alike, at least doubles the pixels, and has so many
// channels that the spared products outweigh resizing and adding `outputs` channels.
Node* EnlargementOf(const Edge* image, int64_t outputs) {
  constexpr int64_t kFewestChannels = 32;
  Node* resize = MadeBy(image, "Resize");
  if (resize == nullptr || !image->info.shape || !resize->In(0)->info.shape || resize->attributes.Has("axes") ||
      resize->attributes.String("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
      resize->attributes.String("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return nullptr;
  }
  const Dims &from = *resize->In(0)->info.shape, &to = *image->info.shape;
  if (!from[1].known() || from[1] != to[1] || from[1].value() < std::max(kFewestChannels, outputs / 2)) return nullptr;
  if (const Edge* scales = resize->In(2)) {
    if (!scales->constant || (scales->constant.size() > 0 && ToDoubles(scales->constant)[1] != 1)) return nullptr;
  }
  return TypicalPixels(from) > 0 && TypicalPixels(to) >= 2 * TypicalPixels(from) ? resize : nullptr;
}

// Resizes another image as `resize` does, but for the number of channels.
Wire ResizedLike(Patch& patch, const Node& resize, Wire image, int64_t rank) {
  const Edge* scales = resize.In(2);
  if (scales != nullptr && scales->constant.size() > 0)
    return patch.Op("Resize", {image, {}, patch.Use(resize.In(2))}, resize.attributes);
  Shape axes(rank - 1);
  std::iota(axes.begin() + 1, axes.end(), 2);
  Attributes attributes = resize.attributes;
  attributes.Set({"axes", std::span<const int64_t>(axes)});
  return patch.Op("Resize", {image, {}, {}, patch.Op("Gather", {patch.Use(resize.In(3)), patch.Ints(axes)})},
                  attributes);
}

bool IsPointwiseConv(const Node& conv) {
  const auto all_are = [&](std::string_view name, int64_t value) {
    return std::ranges::all_of(conv.attributes.Ints(name), [&](int64_t each) { return each == value; });
  };
  const Tensor& weights = conv.In(1)->constant;
  return weights.SizeOfAxes(2, weights.rank()) == 1 && all_are("strides", 1) && all_are("pads", 0);
}

// A finite float32 constant that has one value, or one for each channel of an image, as a vector. Else no tensor.
Tensor OneForEachChannel(Wire value, int64_t channels, int64_t rank) {
  const Tensor* constant = value.constant();
  if (constant == nullptr || constant->type() != DataType::kFloat32 || constant->rank() > rank) return {};
  const bool fits = constant->size() == 1 || (constant->size() == channels && constant->rank() >= rank - 1 &&
                                              constant->dim(1 - rank) == channels);
  const bool finite = fits && std::ranges::all_of(constant->values<float>(), [](float x) { return std::isfinite(x); });
  return finite ? constant->ViewAs({constant->size()}).BroadcastTo({channels}) : Tensor();
}

// If `x` is made by `op` from a value and such a constant, and has one reader, this absorbs that node, replaces `x` by
// the value, and gives the constant.
Tensor TakeChannelOperand(Patch& patch, Wire& x, std::string_view op, int64_t channels) {
  Node* node = x.edge()->readers().size() == 1 ? MadeBy(x.edge(), op) : nullptr;
  for (size_t side = 0; node != nullptr && x.rank() && side < 2; ++side) {
    const Tensor constant = OneForEachChannel(patch.Use(node->In(side)), channels, *x.rank());
    if (!constant || node->In(1 - side)->info.shape != x.info().shape) continue;
    patch.Absorb(*node);
    x = patch.Use(node->In(1 - side));
    return constant;
  }
  return {};
}

// Calls body(index, output, input channel) for the dense weights of some outputs, of [groups, outputs, inputs, taps].
template <class Body>
void ForEachWeight(const Shape& shape, IndexRange own, Body body) {
  const int64_t outputs = shape[1], inputs = shape[2], taps = shape[3];
  for (int64_t output = own.begin, at = 0; output < own.end; ++output) {
    for (int64_t channel = output / outputs * inputs, end = channel + inputs; channel < end; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) body(at++, output, channel);
    }
  }
}

// Some slices along the first or the second axis.
Wire Picked(Patch& patch, const Context& context, const Tensor& all, int64_t axis, const Shape& indices) {
  Shape shape = all.shape();
  shape[axis] = std::ssize(indices);
  const auto pick = [=](const Context& later, int64_t first, int64_t count) {
    Shape own = shape;
    own[0] = count;
    const Tensor picked(all.type(), own, later.memory()), from = axis == 0 ? all : ReadSlices(all, 0, first, count);
    const int64_t* wanted = indices.data() + (axis == 0 ? first : 0);
    for (int64_t begin = 0, end = 0; begin < own[axis]; begin = end) {
      while (end < own[axis] && wanted[end] == wanted[begin] + end - begin) ++end;
      Copy(later, ReadSlices(from, axis, wanted[begin], end - begin), picked.Sliced(axis, begin, end - begin));
    }
    return picked;
  };
  const Recipe recipe = {
      Format("pick on axis {}", axis), nullptr, {all, Tensor::Vector(std::vector(indices.begin(), indices.end()))}};
  return patch.Constant(RearrangedInSlices(context, all.type(), shape, 0, recipe, pick));
}

// Crops the weights where the image is so small that some taps read nothing but padding.
bool DropTapsOnPadding(Patch& patch, const Context& context) {
  const Wire weights = patch.In(1);
  const Convolution convolution(patch.attributes());
  if (!HasPlainWeights(patch.root()) || patch.In(0).rank() != weights.rank()) return false;
  const Tensor& all = *weights.constant();
  Shape kept = all.shape(), starts(kept.size(), 0);
  Dims image = *patch.In(0).info().shape;
  image[0] = 1;
  const std::optional<Shape> known = ToShape(image);
  if (!known || std::ranges::count(*known, 0) > 0) return false;
  const WindowAxes axes = convolution.AxesFor(*known, kept);
  std::vector<int64_t> pads(2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const WindowAxis& axis = axes[i];
    const IndexRange used = {TapsOn(axis, axis.output - 1, {0, axis.input}).begin,
                             TapsOn(axis, 0, {0, axis.input}).end};
    const int64_t before = std::min(used.begin, axis.pad_before / axis.dilation);
    const int64_t after = std::min(axis.kernel - used.end, axis.pad_after / axis.dilation);
    if (before + after >= axis.kernel) return false;
    starts[i + 2] = before;
    kept[i + 2] -= before + after;
    pads[i] = axis.pad_before - before * axis.dilation;
    pads[axes.size() + i] = axis.pad_after - after * axis.dilation;
  }
  if (kept == all.shape()) return false;
  const Tensor cropped = Cropped(context, all, starts, kept);
  Attributes attributes = patch.attributes();
  attributes.Remove("auto_pad");
  attributes.Remove("kernel_shape");
  attributes.Set({"pads", pads});
  return patch.Upgrade({patch.In(0), patch.Constant(cropped), patch.Optional(2)}, std::move(attributes));
}

// Drops the channels between two convolutions for which both have only zeros, as pruning and weight decay leave them.
bool DropDeadChannels(Patch& patch, const Context& context) {
  Node* activation = patch.In(0).edge()->producer();
  if (activation == nullptr || !ActivationOf(*activation)) return false;
  Node* first = MadeBy(activation->In(0), "Conv");
  // The patch would be refused, but only after each reader had read the weights.
  if (patch.In(0).edge()->readers().size() > 1 || activation->In(0)->readers().size() > 1) return false;
  if (first == nullptr || !HasPlainWeights(*first) || !HasPlainWeights(patch.root()) || !patch.In(0).rank())
    return false;
  const Tensor &rows = first->In(1)->constant, &columns = *patch.In(1).constant();
  const int64_t channels = rows.dim(0);
  constexpr int64_t kFewestDead = 16;
  const Tensor dead_rows = DeadChannels(context, rows, 0);
  if (std::ranges::count(dead_rows.values<bool>(), true) < kFewestDead || columns.dim(1) != channels) return false;

  const Tensor dead_columns = DeadChannels(context, columns, 1);
  Shape live, dead;
  for (int64_t channel = 0; channel < channels; ++channel) {
    // A channel of zeros still has its bias, and zero times what the activation makes of that must be zero.
    float value = first->In(2) != nullptr ? first->In(2)->constant.data<float>()[channel] : 0;
    Kernels<VectorMath>().activate(*ActivationOf(*activation), &value, &value, 1);
    (std::isfinite(value) && dead_rows.data<bool>()[channel] && dead_columns.data<bool>()[channel] ? dead : live)
        .push_back(channel);
  }
  // Kernels are fastest on whole vectors. One dead channel stays too, to spread a NaN or an infinity as they all did.
  const auto kept = std::min(channels, RoundUp(std::ssize(live) + 1, kFewestDead));
  if (kept == channels) return false;
  live.append(dead.begin(), dead.begin() + (kept - std::ssize(live)));

  patch.Absorb(*first);
  patch.Absorb(*activation);
  Wires inputs;
  for (size_t input = 0; input < activation->InputCount(); ++input) inputs.push_back(patch.Use(activation->In(input)));
  const Wire bias = first->In(2) != nullptr ? Picked(patch, context, first->In(2)->constant, 0, live) : Wire();
  inputs[0] =
      patch.Op("Conv", {patch.Use(first->In(0)), Picked(patch, context, rows, 0, live), bias}, first->attributes);
  const Wire hidden = patch.Op(activation->op, inputs, activation->attributes);
  return patch.Upgrade({hidden, Picked(patch, context, columns, 1, live), patch.Optional(2)}, patch.attributes());
}

// Takes a factor and a shift for each channel that follow an activation into the next convolution's weights and bias.
// Where that pads its input, the shift stays outside.
bool AbsorbAffineInput(Patch& patch, const Context& context) {
  const Tensor* weights = patch.In(1).constant();
  const Wire bias = patch.Optional(2);
  if (weights == nullptr || weights->type() != DataType::kFloat32 || weights->size() == 0 || (bias && !bias.constant()))
    return false;
  const int64_t groups = GroupCount(patch.attributes(), "group"), inputs = weights->dim(1), channels = groups * inputs;
  Wire x = patch.In(0);
  const Tensor shifts = TakeChannelOperand(patch, x, "Add", channels),
               factors = TakeChannelOperand(patch, x, "Mul", channels);
  if (!factors || x.edge()->producer() == nullptr || !ActivationOf(*x.edge()->producer())) return false;
  // The shift, as it would be before the factor. If that is large, the sums would cancel and lose their precision.
  constexpr float kLargestShift = 4;
  const Tensor factor = Copied(context, factors);
  Tensor shift = Copied(context, shifts ? shifts : Tensor::Scalar(0.0F).BroadcastTo({channels}));
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (!(std::abs(shift.data<float>()[channel] /= factor.data<float>()[channel]) <= kLargestShift)) return false;
  }

  const int64_t outputs = weights->dim(0);
  const Shape grouped = {groups, outputs / groups, inputs, weights->SizeOfAxes(2, weights->rank())};
  const auto scale = [=, given = *weights](const Context& later, int64_t first, int64_t count) {
    Tensor scaled = Copied(later, ReadSlices(given, 0, first, count));
    ForEachWeight(grouped, {first, first + count},
                  [weight = scaled.data<float>(), by = factor.data<float>()](
                      int64_t at, int64_t /*output*/, int64_t channel) { weight[at] *= by[channel]; });
    return scaled;
  };
  const Tensor sums = Derived({"sum shifted weights", &patch.root(), {*weights, factor, shift}}, [&] {
    Tensor result = Copied(context, Tensor::Scalar(0.0).BroadcastTo({outputs}));
    for (const WeightPiece& piece : PiecesByOutputs(context, *weights)) {
      const IndexRange own = piece.Along(0);
      const Tensor scaled = scale(context, own.begin, own.size());
      ForEachWeight(
          grouped, own,
          [sum = result.data<double>(), weight = scaled.data<float>(), by = shift.data<float>()](
              int64_t at, int64_t output, int64_t channel) { sum[output] += double{weight[at]} * by[channel]; });
    }
    return result;
  });
  // A weight has overflowed, which its product with a small input need not.
  if (!std::ranges::all_of(sums.values<double>(), [](double sum) { return std::isfinite(sum); })) return false;
  const Tensor scaled = RearrangedInSlices(context, weights->type(), weights->shape(), 0,
                                           {"scale inputs", &patch.root(), {*weights, factor}}, scale);

  Tensor biases = Copied(context, bias ? *bias.constant() : Tensor::Scalar(0.0F).BroadcastTo({outputs}));
  const bool padded = Sliding(patch.attributes()).same() ||
                      std::ranges::any_of(patch.attributes().Ints("pads"), [](int64_t pad) { return pad > 0; });
  for (int64_t output = 0; !padded && shifts && output < outputs; ++output) {
    biases.data<float>()[output] += static_cast<float>(sums.data<double>()[output]);
  }
  if (padded && shifts) {
    Shape column(weights->rank() - 1, 1);
    column[0] = channels;
    x = x + patch.Constant(shifts.stride(0) == 0 && factors.stride(0) == 0 ? Tensor::Scalar(*shift.data<float>())
                                                                           : shift.ViewAs(column));
  }
  return patch.Upgrade({x, patch.Constant(scaled), patch.Constant(biases)}, patch.attributes());
}

// Enlarging an image commutes with mixing its channels. So a 1 by 1 convolution of an enlarged image, or of one that
// is joined to others, takes that image before it is enlarged:
//
//     Conv(Concat(Resize(a), b))  =  Resize(Conv(a)) + Conv(b)
bool ConvolveBeforeResizing(Patch& patch, const Context& context) {
  const Wire x = patch.In(0);
  if (!HasPlainWeights(patch.root()) || !IsPointwiseConv(patch.root()) || !x.rank()) return false;
  const Tensor& weights = *patch.In(1).constant();
  const Node* concat = MadeBy(x.edge(), "Concat");
  if (concat != nullptr && (NormalizeAxis(concat->attributes.Int("axis"), weights.rank()) != 1 ||
                            std::ssize(concat->inputs) > weights.dim(1)))
    return false;

  Wire sum;
  Wires others;
  Shape other_channels;
  int64_t start = 0;
  for (Edge* part : concat != nullptr ? concat->inputs.vector() : std::vector{x.edge()}) {
    if (part->info.type != DataType::kFloat32 || !part->info.shape || std::ssize(*part->info.shape) != weights.rank() ||
        !(*part->info.shape)[1].known())
      return false;
    const int64_t channels = (*part->info.shape)[1].value();
    if (start + channels > weights.dim(1)) return false;
    Shape own_channels(channels);
    std::iota(own_channels.begin(), own_channels.end(), start);
    if (const Node* resize = EnlargementOf(part, weights.dim(0))) {
      // The weights of a Resize add up to 1, so the bias can go through it.
      const Wire own = Picked(patch, context, weights, 1, own_channels);
      const Wire mixed = patch.Op("Conv", {patch.Use(resize->In(0)), own, sum ? Wire() : patch.Optional(2)});
      const Wire enlarged = ResizedLike(patch, *resize, mixed, weights.rank());
      sum = sum ? sum + enlarged : enlarged;
    } else if (channels > 0) {
      others.push_back(patch.Use(part));
      other_channels.append(own_channels.begin(), own_channels.end());
    }
    start += channels;
  }
  if (!sum || others.empty()) return sum && patch.Replace(sum);
  // Less would hardly pay. And the rest may be a Concat again, whose weights must shrink for loading to stay linear.
  constexpr int64_t kLeastShare = 8;
  if (kLeastShare * (start - std::ssize(other_channels)) < start) return false;
  const Wire rest = others.size() == 1 ? others[0] : patch.Op("Concat", others, concat->attributes);
  return patch.Replace(patch.Op("Conv", {rest, Picked(patch, context, weights, 1, other_channels)}) + sum);
}

}  // namespace

Rules ConvolutionSavingRules() {
  static constexpr Rule kRules[] = {{"Conv", DropTapsOnPadding, "taps on padding dropped"},
                                    {"Conv", AbsorbAffineInput, "constant into next convolution", {.matches = "Mul"}},
                                    {"Conv", DropDeadChannels, "dead channels dropped"},
                                    {"Conv",
                                     ConvolveBeforeResizing,
                                     "convolution before Resize",
                                     {.matches = "Resize", .makes = "Add Concat Gather Resize"}}};
  return kRules;
}

}  // namespace ortolan
