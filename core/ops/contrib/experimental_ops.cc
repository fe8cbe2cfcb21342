// Operators of the default domain that are not in the standard, but that onnxruntime runs. Most were "experimental"
// until ONNX 1.5, and old converters from Core ML and Caffe2 wrote them.

#include "ops/common/family.h"

namespace ortolan {
namespace {

bool LowerAffine(Patch& patch) {
  return patch.Replace(patch.In(0) * patch.attributes().Float("alpha", 1) + patch.attributes().Float("beta", 0));
}

bool LowerScale(Patch& patch) { return patch.Replace(patch.In(0) * patch.attributes().Float("scale", 1)); }

// alpha * op(beta * x)
bool LowerScaledActivation(Patch& patch, std::string_view op) {
  const Attributes& attributes = patch.attributes();
  return patch.Replace(patch.Op(op, {patch.In(0) * attributes.Float("beta")}) * attributes.Float("alpha"));
}

bool LowerImageScaler(Patch& patch) {
  const Wire x = patch.In(0);
  Require(x.rank().value_or(4) == 4, "needs an input [batch, channels, height, width], got {}", x.info());
  const Wire scaled = x * patch.attributes().Float("scale", 1);
  const Tensor bias = Tensor::Vector(patch.attributes().Floats("bias"));
  if (bias.size() == 0) return patch.Replace(scaled);
  Require(!x.rank() || MayEqual((*x.info().shape)[1], bias.size()), "has {} biases for the channels of {}", bias.size(),
          x.info());
  return patch.Replace(scaled + patch.Op("CastLike", {patch.Constant(bias.ViewAs({bias.size(), 1, 1})), x}));
}

bool LowerDynamicSlice(Patch& patch) { return patch.Replace(patch.Op("Slice", patch.Inputs())); }

// A model that was saved from a session on a GPU has these where values changed device.
bool LowerDeviceCopy(Patch& patch) { return patch.Replace(patch.Op("Identity", {patch.In(0)})); }

// Removes a border from images. With "scale", it keeps that height and width from the top left corner of the rest.
struct Crop {
  enum Side : uint8_t { kLeft, kTop, kRight, kBottom };

  std::vector<int64_t> border, size;

  explicit Crop(const Attributes& attributes) : border(attributes.Ints("border")), size(attributes.Ints("scale")) {
    const auto negative = [](int64_t value) { return value < 0; };
    Require(border.size() == 4 && std::ranges::none_of(border, negative),
            "border must be [left, top, right, bottom], none negative, got {}", border);
    Require((size.empty() || size.size() == 2) && std::ranges::none_of(size, negative),
            "scale must be [height, width], none negative, got {}", size);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    Dims shape = io.Shape(0, 4);
    const auto crop = [&](size_t axis, Side before, Side after) {
      const Dim rest = shape[axis] - border[before], inner = rest - border[after];
      shape[axis] = size.empty() ? inner : Dim(size[axis - 2]);
      Require(MayBeAtLeast(inner, 0) && MayBeAtLeast(rest, shape[axis]), "the border {} and scale {} do not fit in {}",
              border, size, io.In(0));
    };
    crop(2, kTop, kBottom);
    crop(3, kLeft, kRight);
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Shape& shape = call.OutShape(0);
    call.Set(0, call.In(0).Sliced(2, border[kTop], shape[2]).Sliced(3, border[kLeft], shape[3]));
  }
};

}  // namespace

Operators ExperimentalOps() {
  static constexpr Operator kOperators[] = {
      Decompose("Affine", LowerAffine, "Add CastLike Mul"),
      Define<Crop>("Crop", {.strided = 1, .view = true}),
      Decompose("DynamicSlice", LowerDynamicSlice, "Slice"),
      Decompose("ImageScaler", LowerImageScaler, "Add CastLike Mul"),
      Decompose("MemcpyFromHost", LowerDeviceCopy, "Identity"),
      Decompose("MemcpyToHost", LowerDeviceCopy, "Identity"),
      Decompose(
          "ParametricSoftplus", [](Patch& patch) { return LowerScaledActivation(patch, "Softplus"); },
          "CastLike Mul Softplus"),
      Decompose("Scale", LowerScale, "CastLike Mul"),
      Decompose(
          "ScaledTanh", [](Patch& patch) { return LowerScaledActivation(patch, "Tanh"); }, "CastLike Mul Tanh"),
  };
  return kOperators;
}

}  // namespace ortolan
