#include "providers/cpu/conv_rewrites/spectrum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/call.h"
#include "graph/shapes.h"
#include "kernels/operations.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "ops/signal/fourier.h"

namespace ortolan {
namespace {

constexpr Operator kSpectrumRecord = {"cpu:Spectrum", {}};

// The first bins of a real signal's spectrum, and where they are among the outputs of a frame.
struct Bins {
  int64_t count;
  int64_t real, imaginary;  // Of the first.
  int64_t step;
};

struct Spectrum {
  std::optional<Convolution> convolution;  // Without it, the frames are the rows of the input.
  Bins bins;
  int64_t length;  // Of the transform, to which a frame is padded.
  Tensor window;

  Shape WeightsShape() const { return {2 * bins.count, 1, window.size()}; }

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    Require(io.Type(0) == DataType::kFloat32, "needs elements of type float32, as its weights are, got {}", io.In(0));
    io.Out(0).shape = convolution ? convolution->OutputShape(io.Shape(0), ToDims(WeightsShape()))
                                  : MatMulShape(io.Shape(0), {window.size(), 2 * bins.count});
  }

  // A view of [signals, frames, samples, 1].
  Tensor Frames(const Call& call) const {
    Tensor x = call.In(0);
    if (!convolution) return x.ViewAs({1, x.size() / window.size(), window.size(), 1});
    const WindowAxis axis = convolution->AxesFor(x.shape(), WeightsShape())[0];
    if (axis.pad_before + axis.pad_after > 0) {
      x = call.Temporary(x.type(), {x.dim(0), 1, axis.pad_before + axis.input + axis.pad_after});
      Zero(call.context(), x);
      Copy(call.context(), call.In(0), x.Sliced(2, axis.pad_before, axis.input));
    }
    return x.Strided({x.dim(0), axis.output, axis.kernel, 1}, {x.dim(2), axis.stride, 1, 1});
  }

  void Run(Call& call) const {
    const Tensor frames = Frames(call), y = convolution ? call.OutInOrder(0, ChannelsLast(3)) : call.Out(0);
    const int64_t outputs = 2 * bins.count;
    const Tensor parts =
        y.Strided({frames.dim(0), frames.dim(1), bins.count, 2},
                  {frames.dim(1) * outputs, outputs, bins.step, bins.imaginary - bins.real}, bins.real);
    call.context().Note("fast Fourier transform", Operations(y.size(), window.size()));
    Fourier(call.context(), {.x = frames, .y = parts, .length = length, .window = window});
  }
};

// Whether only the squares of a value's elements are read, after any nodes that only move them.
bool IsOnlySquared(const Edge& edge, int& budget) {
  return std::ranges::all_of(edge.readers(), [&](const Reader& reader) {
    const Node* node = reader.node;
    if (node == nullptr || node->record == nullptr || --budget < 0) return false;
    if (node->op == "Mul") return node->In(0) == node->In(1);
    if (IsListed(node->op, "ReduceL2 ReduceSumSquare Shape ortolan:Sizes")) return true;
    const bool moves = IsListed(node->op, "Concat Flatten Gather Neg Reshape Slice Split Squeeze Transpose Unsqueeze");
    return moves && std::ranges::all_of(node->outputs, [&](const Edge* output) {
             return output == nullptr || IsOnlySquared(*output, budget);
           });
  });
}

float ElementOf(const Tensor& matrix, const Shape& index) {
  const int64_t axis = SlicedAxis(matrix).value_or(0);
  return *ReadSlices(matrix, axis, index[axis], 1).Sliced(1 - axis, index[1 - axis], 1).data<float>();
}

Tensor RowOf(const Context& context, const Tensor& matrix, int64_t row) {
  Tensor values(matrix.type(), {1, matrix.dim(1)});
  for (const WeightPiece& piece : PiecesOf(context, matrix, {1, 1})) {
    const IndexRange rows = piece.Along(0), columns = piece.Along(1);
    if (row < rows.begin || row >= rows.end) continue;
    Copy(context, piece.Read().Sliced(0, row - rows.begin, 1), values.Sliced(1, columns.begin, columns.size()));
  }
  return values.ViewAs({matrix.dim(1)});
}

// A table that was computed in float32 is much further off, and the model's results depend on its errors.
constexpr double kTolerance = 0x1p-21;

// Whether each real or each imaginary row is the window times its sinusoid, or that negated.
bool AreSinusoids(const Context& context, const Tensor& weights, const Bins& bins, int64_t length, const float* window,
                  bool imaginary) {
  std::vector<double> sinusoid(length);
  for (int64_t i = 0; i < length; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length);
    sinusoid[i] = imaginary ? std::sin(angle) : std::cos(angle);
  }
  std::vector<std::array<bool, 2>> may_have_sign(bins.count, {true, true});
  for (const WeightPiece& piece : PiecesOf(context, weights, {1, 1})) {
    const IndexRange rows = piece.Along(0), samples = piece.Along(1);
    Tensor values;
    for (int64_t bin = 0; bin < bins.count; ++bin) {
      const int64_t row = (imaginary ? bins.imaginary : bins.real) + bin * bins.step;
      if (row < rows.begin || row >= rows.end) continue;
      if (!values) values = Dense(piece.context, piece.Read());
      const auto matches = [&](double sign) {
        const float* value = values.data<float>() + (row - rows.begin) * samples.size();
        int64_t turn = bin * samples.begin % length;
        for (int64_t i = samples.begin; i < samples.end; ++i, turn += turn + bin < length ? bin : bin - length) {
          if (!(std::abs(*value++ - sign * window[i] * sinusoid[turn]) <= kTolerance * std::abs(window[i])))
            return false;
        }
        return true;
      };
      auto& [plus, minus] = may_have_sign[bin];
      plus = plus && matches(1);
      minus = minus && matches(-1);
      if (!plus && !minus) return false;
    }
  }
  return true;
}

// The first real row of a Fourier table. It is empty if the weights are something else, so that a cache can hold that
// answer too.
Tensor WindowOf(const Context& context, const Tensor& weights, const Bins& bins, int64_t length) {
  Tensor none(DataType::kFloat32, {0});
  // Most other weights show it here, before much is read.
  const auto middle = [&](int64_t row) { return std::abs(ElementOf(weights, {row, weights.dim(1) / 2})); };
  if (!(middle(bins.imaginary) <= kTolerance * middle(bins.real))) return none;
  const Tensor window = RowOf(context, weights, bins.real);
  const auto holds = [&](bool imaginary) {
    return AreSinusoids(context, weights, bins, length, window.data<float>(), imaginary);
  };
  const bool is_finite = std::ranges::all_of(window.values<float>(), [](float x) { return std::isfinite(x); });
  return is_finite && holds(true) && holds(false) ? window : none;
}

}  // namespace

bool AreOnlySquared(std::span<Node* const> nodes) {
  int budget = 64;  // Of readers to look at.
  return std::ranges::all_of(nodes, [&](const Node* node) { return IsOnlySquared(*node->outputs.front(), budget); });
}

Wire TransformIfFourier(Patch& patch, const Context& context, const Tensor& weights) {
  constexpr int64_t kShortest = 64;  // A smaller table is as quick.
  const int64_t count = weights.dim(0) / 2, samples = weights.dim(1);
  if (weights.dim(0) % 2 != 0 || samples < kShortest) return {};
  std::optional<Convolution> convolution;
  if (patch.root().op == "Conv") convolution.emplace(patch.attributes());
  // The bins are half of the spectrum, with or without the middle one, or all of it.
  for (const int64_t length : {2 * count - 2, 2 * count - 1, 2 * count, count}) {
    for (const Bins bins : {Bins{count, 0, count, 1}, {count, count, 0, 1}, {count, 0, 1, 2}}) {
      if (length < samples) continue;
      const Recipe recipe = {
          Format("window of {} at {}, {}", length, bins.real, bins.imaginary), &patch.root(), {weights}};
      const Tensor window = Derived(recipe, [&] { return WindowOf(context, weights, bins, length); });
      if (window.size() == 0) continue;
      return patch.Op(kSpectrumRecord, Share(new OperationOf(Spectrum{convolution, bins, length, window})),
                      {patch.In(0)});
    }
  }
  return {};
}

}  // namespace ortolan
