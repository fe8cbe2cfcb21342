#include <algorithm>

#include "graph/call.h"
#include "graph/shapes.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/conv_rewrites/rewrites.h"

namespace ortolan {
namespace {

constexpr Operator kShallowRecord = {"cpu:ShallowConv", {.strided = Traits::kAllInputs}};

// Bounds the padded copy of the input by a small multiple of the result.
constexpr int64_t kLargestSetting = 16;

struct ShallowConv {
  Convolution convolution;
  Shape weights_shape;
  Tensor matrix;  // A row for each output channel: its weights, and then its bias.

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    Require(io.Type(0) == DataType::kFloat32, "needs elements of type float32, as its weights are, got {}", io.In(0));
    io.Out(0).shape = convolution.OutputShape(io.Shape(0), ToDims(weights_shape));
  }

  // A view of [batch, channel, taps..., outputs...].
  Tensor Windows(const Call& call) const {
    Tensor x = call.In(0);
    const Window window = convolution.WindowFor(x.shape(), weights_shape);
    const auto axes = std::span(window.axes).last(x.rank() - 2);
    Shape padded = {x.dim(0), x.dim(1)};
    for (const WindowAxis& axis : axes) {
      const int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
      padded.push_back(std::max(axis.pad_before + axis.input, reach));
    }
    if (padded != x.shape()) {
      Tensor inside = x = call.Temporary(x.type(), padded);
      for (int64_t i = 0; i < std::ssize(axes); ++i) inside = inside.Sliced(2 + i, axes[i].pad_before, axes[i].input);
      Zero(call.context(), x);
      Copy(call.context(), call.In(0), inside);
    }
    Shape shape = {x.dim(0), x.dim(1)}, strides = {x.stride(0), x.stride(1)};
    for (const bool taps : {true, false}) {
      for (int64_t i = 0; i < std::ssize(axes); ++i) {
        shape.push_back(taps ? axes[i].kernel : axes[i].output);
        strides.push_back(x.stride(2 + i) * (taps ? axes[i].dilation : axes[i].stride));
      }
    }
    return x.Strided(shape, strides);
  }

  void Run(Call& call) const {
    const Tensor y = call.Out(0), windows = Windows(call);
    const int64_t batch = y.dim(0), pixels = y.SizeOfAxes(2, y.rank()), depth = matrix.dim(1) - 1;
    const Tensor unfolded = call.Temporary(DataType::kFloat32, {batch, depth + 1, pixels});
    Copy(call.context(), windows, unfolded.Sliced(1, 0, depth).ViewAs(windows.shape()));
    Copy(call.context(), Tensor::Scalar(1.0f), unfolded.Sliced(1, depth, 1));
    MultiplyMatrices(call.context(), matrix, unfolded, y.ViewAs({batch, y.dim(1), pixels}));
  }
};

bool IsShallow(const Node& conv) {
  const Tensor& weights = conv.In(1)->constant;
  const Edge* bias = conv.In(2);
  if (weights.type() != DataType::kFloat32 || weights.size() == 0 || weights.rank() < 3 ||
      weights.rank() > 2 + Window::kAxes)
    return false;
  if (bias != nullptr &&
      (bias->constant.type() != DataType::kFloat32 || bias->constant.shape() != Shape{weights.dim(0)}))
    return false;
  for (const std::string_view name : {"strides", "dilations", "pads"}) {
    if (std::ranges::any_of(conv.attributes.Ints(name), [](int64_t value) { return value > kLargestSetting; }))
      return false;
  }
  return conv.attributes.Int("group", 1) == 1 && 2 * weights.SizeOfAxes(1, weights.rank()) <= weights.dim(0);
}

Tensor WeightsBesideBias(const Node& conv, const Context& context) {
  const Tensor& weights = conv.In(1)->constant;
  const int64_t channels = weights.dim(0), depth = weights.size() / channels;
  const Tensor bias = conv.In(2) != nullptr ? conv.In(2)->constant : Tensor();
  const auto append = [&] {
    Tensor matrix(DataType::kFloat32, {channels, depth + 1}, Outliving(context).memory());
    const Tensor rows = weights.ViewAs({channels, depth});
    for (const WeightPiece& piece : PiecesOf(context, rows, {1, depth})) {
      const IndexRange own = piece.Along(0);
      Copy(context, WithoutSubnormals(context, piece.Read(), rows),
           matrix.Sliced(0, own.begin, own.size()).Sliced(1, 0, depth));
    }
    Copy(context, bias ? WithoutSubnormals(context, bias).ViewAs({channels, 1}) : Tensor::Scalar(0.0f),
         matrix.Sliced(1, depth, 1));
    return matrix;
  };
  const Recipe recipe = {"append bias", nullptr, {weights, bias}};
  return Derived(recipe, [&] { return MadeOnce(recipe, append); });
}

}  // namespace

void UnfoldShallowOutputs(Graph& graph, const Provider& provider, const Context& context) {
  for (const Edge* output : graph.outputs()) {
    Node* conv = output->readers().size() == 1 ? MadeBy(output, "Conv") : nullptr;
    if (conv == nullptr || conv->provider != &provider || !IsShallow(*conv)) continue;
    ShallowConv shallow{Convolution(conv->attributes), conv->In(1)->constant.shape(),
                        WeightsBesideBias(*conv, context)};
    Patch patch(*conv);
    patch.Replace(patch.Op(kShallowRecord, Share(new OperationOf(std::move(shallow))), {patch.In(0)}));
    patch.Apply(graph);
  }
}

}  // namespace ortolan
