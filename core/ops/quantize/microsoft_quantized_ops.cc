// The 8-bit operators of com.microsoft, decomposed into standard ones. Providers fuse those again.

#include "ops/common/family.h"
#include "ops/quantize/channels_last.h"

namespace ortolan {
namespace {

// Dequantises input `first`, by the scale and the zero point that follow it.
Wire Dequantized(Patch& patch, size_t first, const ChannelOrder& order = {}) {
  return patch.Op("DequantizeLinear", {order.ToFirst(patch.In(first)), patch.In(first + 1), patch.Optional(first + 2)});
}

// Quantises by input `scale` and the zero point after it. Without a zero point, the result has the type of input
// `like`.
Wire Quantized(Patch& patch, Wire y, size_t scale, size_t like = 0) {
  const Wire zero = patch.Optional(scale + 1);
  return patch.Op("QuantizeLinear", {y, patch.In(scale), zero ? zero : patch.Scalar(0, patch.In(like))});
}

Wire AsFloats(Wire x) { return x.patch().Op("Cast", {x}, {{"to", DataType::kFloat32}}); }

Attributes WithoutLayout(const Patch& patch) {
  Attributes attributes = patch.attributes();
  attributes.Remove("channels_last");
  return attributes;
}

// For operators on images, which say in an attribute where their channels are.
ChannelOrder StatedOrder(Patch& patch, bool is_channels_last) {
  if (!is_channels_last) return {};
  return ChannelOrder(patch.In(0).rank().value_or(std::ssize(patch.attributes().Ints("kernel_shape")) + 2));
}

bool LowerUnary(Patch& patch, std::string_view op, const ChannelOrder& order) {
  const Wire y = patch.Op(op, {Dequantized(patch, 0, order)}, WithoutLayout(patch));
  return patch.Replace(order.Back(Quantized(patch, y, 3)));
}

bool LowerActivation(Patch& patch, std::string_view op) {
  return LowerUnary(patch, op, ChannelOrder::Of({patch.In(0)}));
}

bool LowerPool(Patch& patch, std::string_view op) {
  return LowerUnary(patch, op, StatedOrder(patch, patch.attributes().Flag("channels_last")));
}

bool LowerNhwcMaxPool(Patch& patch) {
  const ChannelOrder order = StatedOrder(patch, true);
  return patch.Replace(order.Back(patch.Op("MaxPool", {order.ToFirst(patch.In(0))}, patch.attributes())));
}

bool LowerBinary(Patch& patch, std::string_view op) {
  const ChannelOrder order = ChannelOrder::Of({patch.In(0), patch.In(3)});
  const Wire y = patch.Op(op, {Dequantized(patch, 0, order), Dequantized(patch, 3, order)});
  return patch.Replace(order.Back(Quantized(patch, y, 6)));
}

bool LowerSoftmax(Patch& patch) {
  const Wire x = Dequantized(patch, 0);
  const Attributes axis = {{"axis", patch.attributes().Int("axis", -1)}};
  if (patch.attributes().Int("opset") >= 13) return patch.Replace(Quantized(patch, patch.Op("Softmax", {x}, axis), 3));
  const Wire rows = patch.Op("Softmax", {patch.Op("Flatten", {x}, axis)});
  return patch.Replace(Quantized(patch, patch.Op("Reshape", {rows, patch.Op("Shape", {x})}, {{"allowzero", 1}}), 3));
}

bool LowerReduceMean(Patch& patch) {
  const Wire axes = patch.Constant(Tensor::Vector(patch.attributes().Ints("axes")));
  const Attributes attributes = {{"keepdims", patch.attributes().Int("keepdims", 1)}};
  return patch.Replace(Quantized(patch, patch.Op("ReduceMean", {Dequantized(patch, 0), axes}, attributes), 3));
}

bool LowerWhere(Patch& patch) {
  const Wire chosen = patch.Op("Where", {patch.In(0), Dequantized(patch, 1), Dequantized(patch, 4)});
  return patch.Replace(Quantized(patch, chosen, 7, 1));
}

bool LowerConcat(Patch& patch) {
  Require(patch.InputCount() % 3 == 2, "needs a scale and a zero point, then three inputs for each part; got {} inputs",
          patch.InputCount());
  Wires parts;
  for (size_t first = 2; first < patch.InputCount(); first += 3) parts.push_back(patch.In(first));
  const ChannelOrder order = ChannelOrder::Of(parts);
  for (size_t part = 0; part < parts.size(); ++part) parts[part] = Dequantized(patch, 2 + 3 * part, order);
  const Wire y = patch.Op("Concat", parts, {{"axis", order.Axis(patch.attributes().Int("axis"))}});
  return patch.Replace(order.Back(Quantized(patch, y, 0, 2)));
}

bool LowerConv(Patch& patch) {
  const ChannelOrder order = StatedOrder(patch, patch.attributes().Flag("channels_last"));
  const Wire x = order.ToFirst(patch.In(0));
  Wires inputs = patch.Inputs();
  inputs[0] = x;
  return patch.Replace(order.Back(patch.Op("QLinearConv", inputs, WithoutLayout(patch))));
}

bool LowerGemm(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const bool transposed = attributes.Flag("transB");
  const Wire scales = patch.In(4) * attributes.Float("alpha", 1), sums = patch.Optional(6);
  const Wire b = patch.Op("DequantizeLinear", {patch.In(3), scales, patch.Optional(5)}, {{"axis", transposed ? 0 : 1}});
  const Wire bias = sums ? AsFloats(sums) * (patch.In(1) * scales) : Wire();
  const Wire y = patch.Op("Gemm", {Dequantized(patch, 0), b, bias},
                          {{"transA", attributes.Int("transA", 0)}, {"transB", transposed}});
  return patch.Replace(patch.Optional(7) ? Quantized(patch, y, 7) : y);
}

// `operands` are those of MatMulInteger.
Wire ScaledProduct(Patch& patch, const Wires& operands, Wire a_scale, Wire b_scale, Wire bias) {
  const Wire y = AsFloats(patch.Op("MatMulInteger", operands)) * (AsFloats(a_scale) * AsFloats(b_scale));
  return bias ? y + AsFloats(bias) : y;
}

bool LowerMatMulIntegerToFloat(Patch& patch) {
  const Wire y = ScaledProduct(patch, {patch.In(0), patch.In(1), patch.Optional(4), patch.Optional(5)}, patch.In(2),
                               patch.In(3), patch.Optional(6));
  return patch.Replace(patch.In(2).type() == DataType::kFloat32 ? y : patch.Op("CastLike", {y, patch.In(2)}));
}

bool LowerDynamicMatMul(Patch& patch) {
  const Wires a = patch.Op("DynamicQuantizeLinear", {patch.In(0)}, {}, 3);
  return patch.Replace(
      ScaledProduct(patch, {a[0], patch.In(1), a[2], patch.Optional(3)}, a[1], patch.In(2), patch.Optional(4)));
}

bool Rename(Patch& patch, std::string_view op) {
  return patch.Replace(patch.Op(op, patch.Inputs(), patch.attributes()));
}

}  // namespace

Operators MicrosoftQuantizedOps() {
  static constexpr Operator kOperators[] = {
      Decompose(
          "com.microsoft:QuantizeLinear", [](Patch& patch) { return Rename(patch, "QuantizeLinear"); },
          "QuantizeLinear"),
      Decompose(
          "com.microsoft:DequantizeLinear", [](Patch& patch) { return Rename(patch, "DequantizeLinear"); },
          "DequantizeLinear"),
      Decompose(
          "com.microsoft:QLinearAdd", [](Patch& patch) { return LowerBinary(patch, "Add"); },
          "Add CastLike DequantizeLinear QuantizeLinear Transpose"),
      Decompose(
          "com.microsoft:QLinearMul", [](Patch& patch) { return LowerBinary(patch, "Mul"); },
          "CastLike DequantizeLinear Mul QuantizeLinear Transpose"),
      Decompose(
          "com.microsoft:QLinearLeakyRelu", [](Patch& patch) { return LowerActivation(patch, "LeakyRelu"); },
          "CastLike DequantizeLinear LeakyRelu QuantizeLinear Transpose"),
      Decompose(
          "com.microsoft:QLinearSigmoid", [](Patch& patch) { return LowerActivation(patch, "Sigmoid"); },
          "CastLike DequantizeLinear QuantizeLinear Sigmoid Transpose"),
      Decompose(
          "com.microsoft:QLinearAveragePool", [](Patch& patch) { return LowerPool(patch, "AveragePool"); },
          "AveragePool CastLike DequantizeLinear QuantizeLinear Transpose"),
      Decompose(
          "com.microsoft:QLinearGlobalAveragePool", [](Patch& patch) { return LowerPool(patch, "GlobalAveragePool"); },
          "CastLike DequantizeLinear GlobalAveragePool QuantizeLinear Transpose"),
      Decompose("com.microsoft:NhwcMaxPool", LowerNhwcMaxPool, "MaxPool Transpose"),
      Decompose("com.microsoft:QLinearSoftmax", LowerSoftmax,
                "CastLike DequantizeLinear Flatten QuantizeLinear Reshape Shape Softmax"),
      Decompose("com.microsoft:QLinearReduceMean", LowerReduceMean,
                "CastLike DequantizeLinear QuantizeLinear ReduceMean"),
      Decompose("com.microsoft:QLinearWhere", LowerWhere, "CastLike DequantizeLinear QuantizeLinear Where"),
      Decompose("com.microsoft:QLinearConcat", LowerConcat,
                "CastLike Concat DequantizeLinear QuantizeLinear Transpose"),
      Decompose("com.microsoft:QLinearConv", LowerConv, "QLinearConv Transpose"),
      Decompose("com.microsoft:QGemm", LowerGemm, "Cast CastLike DequantizeLinear Gemm Mul QuantizeLinear"),
      Decompose("com.microsoft:MatMulIntegerToFloat", LowerMatMulIntegerToFloat, "Add Cast CastLike MatMulInteger Mul"),
      Decompose("com.microsoft:DynamicQuantizeMatMul", LowerDynamicMatMul,
                "Add Cast DynamicQuantizeLinear MatMulInteger Mul"),
  };
  return kOperators;
}

}  // namespace ortolan
