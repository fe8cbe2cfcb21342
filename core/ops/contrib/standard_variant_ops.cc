// Operators of com.microsoft that differ from one of the standard's only in their arguments.

#include <limits>

#include "ops/common/family.h"
#include "ops/contrib/formulas.h"

namespace ortolan {
namespace contrib {
namespace {

Wire AsInt64(Wire x) { return CastTo(x, DataType::kInt64); }

Wire AsScalar(Wire x) { return x ? Reshape(x, {}) : x; }

bool LowerExpandDims(Patch& patch) {
  return patch.Replace(patch.Op("Unsqueeze", {patch.In(0), Reshape(AsInt64(patch.In(1)), {1})}));
}

bool LowerGatherNd(Patch& patch) { return patch.Replace(patch.Op("GatherND", {patch.In(0), AsInt64(patch.In(1))})); }

bool LowerGridSample(Patch& patch) {
  Attributes attributes = patch.attributes();
  const std::string mode = attributes.String("mode", "bilinear");
  attributes.Set({"mode", mode == "bilinear" ? "linear" : mode == "bicubic" ? "cubic" : mode.c_str()});
  return patch.Replace(patch.Op("GridSample", patch.Inputs(), std::move(attributes)));
}

// The amounts may be a matrix of one row, and the value a list of one.
bool LowerPad(Patch& patch) {
  const Wires inputs = {patch.In(0), Reshape(patch.In(1), {-1}), AsScalar(patch.Optional(2))};
  return patch.Replace(patch.Op("Pad", inputs, patch.attributes()));
}

bool LowerRange(Patch& patch) {
  const Wire step = patch.Optional(2) ? AsScalar(patch.In(2)) : patch.Scalar(1, patch.In(0));
  return patch.Replace(patch.Op("Range", {AsScalar(patch.In(0)), AsScalar(patch.In(1)), step}));
}

bool LowerTrilu(Patch& patch) {
  return patch.Replace(patch.Op("Trilu", {patch.In(0), AsScalar(patch.Optional(1))}, patch.attributes()));
}

bool LowerUnique(Patch& patch) {
  RequireRank(patch.In(0), 1, "the input", "a list");
  const Wires outputs = patch.Op("Unique", {patch.In(0)}, {{"sorted", 0}}, 4);
  return patch.Replace({outputs[0], outputs[2], outputs[3]});
}

// The padding of a transposed convolution crops its result.
bool LowerConvTransposeWithPads(Patch& patch) {
  const Wire y = patch.Op("ConvTranspose", {patch.In(0), patch.In(1), patch.Optional(3)}, patch.attributes());
  if (!patch.Optional(2) || patch.attributes().String("auto_pad", "NOTSET") != "NOTSET") return patch.Replace(y);
  const Wire amounts = Reshape(patch.Int(0) - patch.In(2), {2, -1});
  const Wire all_axes = patch.Op("Pad", {amounts, patch.Ints({0, 2, 0, 0})});
  return patch.Replace(patch.Op("Pad", {y, Reshape(all_axes, {-1})}));
}

bool LowerMatMulInteger16(Patch& patch) {
  const auto widened = [&](size_t input) {
    const DataType type = patch.In(input).type();
    Require(type == DataType::kInt16 || type == DataType::kUnknown, "input {} must be int16, got {}", input, type);
    return CastTo(patch.In(input), DataType::kInt32);
  };
  return patch.Replace(patch.Op("MatMul", {widened(0), widened(1)}));
}

// A window in which the mask hides everything gives the lowest finite number.
bool LowerMaxPoolWithMask(Patch& patch) {
  const Wire lowest = patch.Scalar(std::numeric_limits<float>::lowest(), patch.In(0));
  const Wire visible = patch.Op("Where", {CastTo(patch.In(1), DataType::kBool), patch.In(0), lowest});
  return patch.Replace(patch.Op("MaxPool", {visible}, patch.attributes()));
}

}  // namespace
}  // namespace contrib

Operators StandardVariantOps() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft:ConvTransposeWithDynamicPads", contrib::LowerConvTransposeWithPads,
                "ConvTranspose Pad Reshape Sub"),
      Decompose("com.microsoft:ExpandDims", contrib::LowerExpandDims, "Cast Reshape Unsqueeze"),
      Decompose("com.microsoft:GatherND", contrib::LowerGatherNd, "Cast GatherND"),
      Decompose("com.microsoft:GridSample", contrib::LowerGridSample, "GridSample"),
      Decompose("com.microsoft:MatMulInteger16", contrib::LowerMatMulInteger16, "Cast MatMul"),
      Decompose("com.microsoft:MaxpoolWithMask", contrib::LowerMaxPoolWithMask, "Cast CastLike MaxPool Where"),
      Decompose("com.microsoft:Pad", contrib::LowerPad, "Pad Reshape"),
      Decompose("com.microsoft:Range", contrib::LowerRange, "CastLike Range Reshape"),
      Decompose("com.microsoft:Trilu", contrib::LowerTrilu, "Reshape Trilu"),
      Decompose("com.microsoft:Unique", contrib::LowerUnique, "Unique"),
  };
  return kOperators;
}

}  // namespace ortolan
