// The operators of com.microsoft.nchwc, as standard operators on plain images and filters. See layout.h.

#include "ops/common/family.h"
#include "ops/nchwc/layout.h"

namespace ortolan {
namespace {

int64_t BlockSizeOf(const Patch& patch) { return patch.attributes().Int(nchwc::kBlockSize); }

Wire ReshapedTo(Wire x, const Shape& shape) { return x.patch().Op("Reshape", {x, x.patch().Ints(shape)}); }

Wire Permuted(Wire x, const Shape& order) { return x.patch().Op("Transpose", {x}, {{"perm", order}}); }

// Swaps the last two axes of `blocks`, which is a view of `image`, and gives the result the image's shape.
Wire Regrouped(Wire blocks, Wire image) {
  Patch& patch = image.patch();
  return patch.Op("Reshape", {Permuted(blocks, {0, 1, 3, 2}), patch.Op("Shape", {image})});
}

Wire ImageInput(Patch& patch, size_t input) {
  const Wire x = patch.In(input);
  Require(x.rank().value_or(4) == 4, "input {} must be [batch, channels, height, width], got {}", input, x.info());
  Require(x.type() == DataType::kFloat32 || x.type() == DataType::kUnknown, "input {} must be float32, got {}", input,
          x.type());
  return x;
}

// One of the root's blocked inputs, as a plain image.
Wire Unblocked(Patch& patch, size_t input) {
  const Wire x = ImageInput(patch, input);
  if (patch.attributes().Flag(nchwc::kPlainImages)) return x;
  return Regrouped(ReshapedTo(ReshapedTo(x, {0, 0, -1}), {0, -1, 0, BlockSizeOf(patch)}), x);
}

// Takes the plain image for a root whose output is blocked.
bool ReplaceByBlocked(Patch& patch, Wire y) {
  if (patch.attributes().Flag(nchwc::kPlainImages)) return patch.Replace(y);
  return patch.Replace(Regrouped(ReshapedTo(ReshapedTo(y, {0, 0, 1, -1}), {0, -1, BlockSizeOf(patch), 0}), y));
}

Attributes WithoutPlan(const Patch& patch) {
  Attributes attributes = patch.attributes();
  for (const auto name : {nchwc::kBlockSize, nchwc::kPlainImages, nchwc::kInputChannels, nchwc::kOutputChannels}) {
    attributes.Remove(name);
  }
  return attributes;
}

// The first `count` along an axis, or with 0 all.
Wire Leading(Wire x, int64_t axis, int64_t count) {
  if (!x || count == 0) return x;
  Patch& patch = x.patch();
  return patch.Op("Slice", {x, patch.Ints({0}), patch.Ints({count}), patch.Ints({axis})});
}

std::optional<int64_t> KnownChannels(Wire image, size_t axis) {
  const std::optional<Dims>& shape = image.info().shape;
  return shape && (*shape)[axis].known() ? std::optional((*shape)[axis].value()) : std::nullopt;
}

bool LowerReorderInput(Patch& patch) {
  const bool channels_last = patch.attributes().Flag("channels_last");
  const Wire given = ImageInput(patch, 0), x = channels_last ? Permuted(given, {0, 3, 1, 2}) : given;
  const int64_t block = BlockSizeOf(patch), kept = patch.attributes().Int(nchwc::kOutputChannels);
  const std::optional<int64_t> channels = KnownChannels(given, channels_last ? 3 : 1);
  if (channels && (kept > 0 ? *channels == kept : *channels % block == 0)) return ReplaceByBlocked(patch, x);

  const Wire count = patch.Op("Gather", {patch.Op("Shape", {x}), patch.Ints({1})});
  const Wire padding = patch.Op("Mod", {patch.Int(0) - count, patch.Int(block)});
  const Wire pads = patch.Op("Concat", {patch.Ints({0, 0, 0, 0, 0}), padding, patch.Ints({0, 0})}, {{"axis", 0}});
  return ReplaceByBlocked(patch, Leading(patch.Op("Pad", {x, pads}), 1, kept));
}

bool LowerReorderOutput(Patch& patch) {
  Wire x = Unblocked(patch, 0);
  const int64_t wanted = patch.attributes().Int("channels");
  const std::optional<int64_t> channels = KnownChannels(patch.In(0), 1);
  Require(wanted > 0 && wanted <= channels.value_or(wanted), "cannot take {} channels of {}", wanted,
          patch.In(0).info());
  if (channels != wanted) x = Leading(x, 1, wanted);
  return patch.Replace(patch.attributes().Flag("channels_last") ? Permuted(x, {0, 2, 3, 1}) : x);
}

bool LowerBlockedConv(Patch& patch) {
  const Wire stored = patch.In(1);
  const std::optional<Shape> shape = stored.rank() == 4 ? ToShape(*stored.info().shape) : std::nullopt;
  Require(shape.has_value(), "needs a filter of four known sizes, got {}", stored.info());
  const int64_t block = BlockSizeOf(patch);
  const nchwc::FilterSizes sizes{(*shape)[0], (*shape)[1], ElementCount(std::span(*shape).subspan(2)),
                                 patch.attributes().Int("group", 1)};
  Require(sizes.Fits(block), "a filter {} in {} groups does not consist of blocks of {} channels", *shape, sizes.groups,
          block);

  const int64_t inner = sizes.InputBlock(block);
  const Wire blocks = ReshapedTo(stored, {sizes.outputs / block, sizes.inputs / inner, sizes.taps, inner, block});
  const Wire filter = ReshapedTo(Permuted(blocks, {0, 4, 1, 3, 2}), *shape);
  const int64_t inputs = patch.attributes().Int(nchwc::kInputChannels);
  const int64_t outputs = patch.attributes().Int(nchwc::kOutputChannels);
  Attributes attributes = WithoutPlan(patch);
  if (sizes.depthwise() && outputs > 0) attributes.Set({"group", std::min(outputs, sizes.groups)});
  const Wires operands = {sizes.ReadsPlainImage(block) ? ImageInput(patch, 0) : Unblocked(patch, 0),
                          Leading(Leading(filter, 0, outputs), 1, inputs), Leading(patch.Optional(2), 0, outputs),
                          patch.Optional(3) ? Unblocked(patch, 3) : Wire()};
  return ReplaceByBlocked(patch, patch.Op("com.microsoft:FusedConv", operands, std::move(attributes)));
}

bool LowerBlockedPool(Patch& patch, std::string_view op) {
  return ReplaceByBlocked(patch, patch.Op(op, {Unblocked(patch, 0)}, WithoutPlan(patch)));
}

bool LowerBlockedUpsample(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const std::vector<int64_t> scales = attributes.Ints("scales");
  Require(scales.size() == 4 && scales[0] == 1 && scales[1] == 1, "scales must be [1, 1, height, width], got {}",
          scales);
  const Wire factors = patch.Constant(Tensor::Vector(std::vector<float>(scales.begin(), scales.end())));
  constexpr std::string_view kCoordinates = "coordinate_transformation_mode";
  return ReplaceByBlocked(patch, patch.Op("Resize", {Unblocked(patch, 0), Wire(), factors},
                                          {{"mode", attributes.String("mode", "nearest")},
                                           {kCoordinates, attributes.String(kCoordinates, "asymmetric")},
                                           {"nearest_mode", "floor"}}));
}

}  // namespace

Operators NchwcOps() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft.nchwc:ReorderInput", LowerReorderInput,
                "Concat Gather Mod Pad Reshape Shape Slice Sub Transpose"),
      Decompose("com.microsoft.nchwc:ReorderOutput", LowerReorderOutput, "Reshape Shape Slice Transpose"),
      Decompose("com.microsoft.nchwc:Conv", LowerBlockedConv, "Reshape Shape Slice Transpose com.microsoft:FusedConv"),
      Decompose(
          "com.microsoft.nchwc:MaxPool", [](Patch& patch) { return LowerBlockedPool(patch, "MaxPool"); },
          "MaxPool Reshape Shape Transpose"),
      Decompose(
          "com.microsoft.nchwc:AveragePool", [](Patch& patch) { return LowerBlockedPool(patch, "AveragePool"); },
          "AveragePool Reshape Shape Transpose"),
      Decompose(
          "com.microsoft.nchwc:GlobalMaxPool", [](Patch& patch) { return LowerBlockedPool(patch, "GlobalMaxPool"); },
          "GlobalMaxPool Reshape Shape Transpose"),
      Decompose(
          "com.microsoft.nchwc:GlobalAveragePool",
          [](Patch& patch) { return LowerBlockedPool(patch, "GlobalAveragePool"); },
          "GlobalAveragePool Reshape Shape Transpose"),
      Decompose("com.microsoft.nchwc:Upsample", LowerBlockedUpsample, "Reshape Resize Shape Transpose"),
  };
  return kOperators;
}

}  // namespace ortolan
