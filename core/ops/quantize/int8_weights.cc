#include "ops/quantize/int8_weights.h"

#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"

namespace ortolan {

Tensor PackInt8Weights(const Context& context, const StoredInt8Weights& stored) {
  const Tensor& weights = stored.weights;
  const Shape& shape = weights.shape();
  const bool convolves = stored.window.has_value();
  const int64_t groups = stored.groups, output_axis = convolves ? 0 : 1, input_axis = 1 - output_axis;
  const Int8Weights all = {.is_signed = IsSigned(weights.type()),
                           .groups = groups,
                           .outputs = shape[output_axis] / groups,
                           .inputs = shape[input_axis],
                           .zeros = stored.zeros.data<int32_t>(),
                           .small_inputs = stored.small_inputs};
  Int8Layout layout = ChooseLayout(context, all, stored.window.value_or(Window()));

  Shape multiples = shape;
  multiples[output_axis] = layout.OutputMultiple();
  multiples[input_axis] = layout.InputMultiple();
  const auto for_each_piece = [&](FunctionRef<void(const Int8Weights&, const BlockOrigin&)> body) {
    for (const WeightPiece& piece : PiecesOf(context, weights, multiples)) {
      const Tensor values = convolves ? Dense(piece.context, piece.Read()) : piece.Read();
      const BlockOrigin origin = {.row = piece.Along(input_axis).begin, .column = piece.Along(output_axis).begin};
      Int8Weights part = all;
      part.data = reinterpret_cast<const uint8_t*>(values.raw());
      part.groups = 1;
      part.outputs = values.dim(output_axis);
      part.inputs = values.dim(input_axis);
      part.output_stride = values.stride(output_axis);
      part.input_stride = values.stride(input_axis);
      part.zeros += origin.column;
      body(part, origin);
    }
  };
  if (layout.method == Int8Layout::kWithOutliers) {
    for_each_piece([&](const Int8Weights& part, const BlockOrigin& origin) {
      layout.outlier_entries += CountOutlierEntries(context, part, origin, layout);
    });
  }
  const Recipe source = {stored.small_inputs ? "int8 for small inputs" : "int8", nullptr, {weights, stored.zeros}};
  return PackedOnce(context, source, layout, [&](std::byte* to) {
    for_each_piece(
        [&](const Int8Weights& part, const BlockOrigin& origin) { PackBlock(context, part, origin, layout, to); });
    FinishPacking(context, all, layout, to);
  });
}

}  // namespace ortolan
