#include "ops/common/family.h"
#include "ops/nn/images.h"
#include "ops/signal/fourier.h"

namespace ortolan {
namespace {

// An integer input of one element.
Dim ScalarInput(Shapes& io, size_t input, std::string_view role) {
  const Dims contents = io.Contents(input);
  Require(contents.size() == 1, "{} must be one number, got {}", role, contents);
  return contents[0];
}

void RequireRealOrComplex(const Dims& shape) {
  Require(shape.size() >= 2 && (MayEqual(shape.back(), 1) || MayEqual(shape.back(), 2)),
          "needs a signal whose last axis has 1 part (real) or 2 (complex), got shape {}", shape);
}

struct Dft {
  enum Input : uint8_t { kX, kLength, kAxis };

  bool inverse, onesided;

  explicit Dft(const Attributes& attributes)
      : inverse(attributes.Flag("inverse")), onesided(attributes.Flag("onesided")) {}

  static bool Lower(Patch& patch) {
    if (patch.opset() >= 20) return false;
    Attributes attributes = patch.attributes();
    const Wire axis = patch.Int(attributes.Int("axis", 1));
    attributes.Remove("axis");
    return patch.Upgrade({patch.In(kX), patch.Optional(kLength), axis}, attributes);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, kX, kX);
    Dims shape = io.Shape(kX);
    RequireRealOrComplex(shape);
    const int64_t rank = io.Rank(kX);
    Dims unknown;
    for (int64_t axis = 1; axis < rank; ++axis) unknown.push_back(Dim::UnknownSize());
    unknown.push_back(inverse && onesided ? 1 : 2);
    io.Out(0).shape = unknown;
    const int64_t axis = NormalizeAxis(io.Has(kAxis) ? io.Known(ScalarInput(io, kAxis, "axis")) : -2, rank);
    Require(axis < rank - 1, "cannot transform the last axis, which holds the real and imaginary parts");
    const Dim length = io.Has(kLength)       ? ScalarInput(io, kLength, "dft_length")
                       : inverse && onesided ? 2 * (shape[axis] - 1)
                                             : shape[axis];
    Require(MayBeAtLeast(length, 1), "the length of the transform must be positive, got {}", length);
    shape[axis] = onesided && !inverse ? FloorDivide(length, 2) + 1 : length;
    shape.back() = unknown.back();
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Tensor &x = call.In(kX), y = call.Out(0);
    const int64_t axis = NormalizeAxis(call.Has(kAxis) ? ToInteger(call.In(kAxis)) : -2, x.rank());
    const auto signals = [&](const Tensor& all) {
      const Shape shape = {all.SizeOfAxes(0, axis), all.dim(axis), all.SizeOfAxes(axis + 1, all.rank() - 1),
                           all.dim(-1)};
      return all.ViewAs(shape).Permuted(Shape{0, 2, 1, 3});
    };
    const int64_t length = call.Has(kLength) ? ToInteger(call.In(kLength)) : (inverse ? y : x).dim(axis);
    Fourier(call.context(), {signals(x), signals(y), length, inverse, inverse && onesided});
  }
};

struct Stft {
  enum Input : uint8_t { kSignal, kStep, kWindow, kLength };

  bool onesided;

  explicit Stft(const Attributes& attributes) : onesided(attributes.Flag("onesided", true)) {}

  void Infer(Shapes& io) const {
    const DataType type = io.Out(0).type = CommonFloatType(io, kSignal, kSignal);
    Dims signal = io.Shape(kSignal);
    // Published models leave out the last axis of a real signal.
    if (signal.size() == 2) signal.push_back(1);
    Require(signal.size() == 3, "needs a signal of shape [batch, samples, 1 or 2], got {}", signal);
    RequireRealOrComplex(signal);
    io.Out(0).shape = Dims{signal[0], Dim::UnknownSize(), Dim::UnknownSize(), 2};
    const Dim step = ScalarInput(io, kStep, "frame_step");
    const Dim length = io.Has(kLength)   ? ScalarInput(io, kLength, "frame_length")
                       : io.Has(kWindow) ? io.Shape(kWindow, 1)[0]
                                         : signal[1];
    Require(MayBeAtLeast(step, 1) && MayBeAtLeast(length, 1),
            "frame_step and frame_length must be positive, got {} and {}", step, length);
    Require(MayBeAtLeast(signal[1], length), "the signal has {} samples, fewer than a frame of {}", signal[1], length);
    io.Out(0).shape =
        Dims{signal[0], FloorDivide(signal[1] - length, step) + 1, onesided ? FloorDivide(length, 2) + 1 : length, 2};
    RequireShape(io, kWindow, "the window", {length});
    if (io.Has(kWindow)) Require(io.Type(kWindow) == type, "the window must be {}, got {}", type, io.Type(kWindow));
  }

  void Run(Call& call) const {
    const Tensor &x = call.In(kSignal), y = call.Out(0), window = call.Has(kWindow) ? call.In(kWindow) : Tensor();
    const int64_t length = call.Has(kLength) ? ToInteger(call.In(kLength)) : window ? window.size() : x.dim(1);
    const int64_t parts = x.stride(1), step = std::min(ToInteger(call.In(kStep)), x.dim(1));
    const Tensor frames = x.Strided({y.dim(0), y.dim(1), length, parts}, {x.stride(0), step * parts, parts, 1});
    Fourier(call.context(), {.x = frames, .y = y, .length = length, .window = window});
  }
};

}  // namespace

Operators FourierOps() {
  static constexpr Operator kOperators[] = {
      Define<Dft>("DFT", {.inputs = {1, 3}, .widen = Widen::kFloats}),
      Define<Stft>("STFT", {.inputs = {2, 4}, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
