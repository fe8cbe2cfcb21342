#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/common/family.h"
#include "ops/image/sampling.h"

namespace ortolan {
namespace {

DataType OutputType(const Attributes& attributes) {
  const DataType type = attributes.Type("output_datatype", DataType::kFloat32);
  Require(IsNumber(type), "output_datatype must be a type of numbers, got {}", type);
  return type;
}

Dim Count(Shapes& io, size_t input, std::string_view role) {
  const Dims contents = io.Contents(input);
  Require(contents.size() == 1 && MayBeAtLeast(contents[0], 0), "{} must be one number, not negative, got {}", role,
          contents);
  return contents[0];
}

// a - b cos(t) + c cos(2 t) over one turn.
struct CosineWindow {
  enum Kind : uint8_t { kHann, kBlackman, kHamming };

  DataType type;
  bool periodic;
  double a = 0.5, b = 0.5, c = 0;

  CosineWindow(const Attributes& attributes, Kind kind)
      : type(OutputType(attributes)), periodic(attributes.Flag("periodic", true)) {
    if (kind == kBlackman) {
      a = 0.42;
      c = 0.08;
    } else if (kind == kHamming) {
      a = attributes.Float("alpha", 0.54F);
      b = attributes.Float("beta", 0.46F);
    }
  }

  static bool Lower(Patch& patch) {
    if (patch.root().op != "HammingWindow" || patch.opset() >= 29) return false;
    Attributes attributes = patch.attributes();
    attributes.Set({"alpha", 25.0 / 46});
    attributes.Set({"beta", 21.0 / 46});
    return patch.Upgrade(patch.Inputs(), attributes);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = {type, Dims{Dim::UnknownSize()}};
    io.Out(0).shape = Dims{Count(io, 0, "size")};
  }

  void Run(Call& call) const {
    Tensor y = call.Temporary(DataType::kFloat64, call.OutShape(0));
    const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? y.size() : y.size() - 1);
    call.context().ParallelFor(y.size(), 100, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const double angle = step * static_cast<double>(i);
        y.data<double>()[i] = a - b * std::cos(angle) + c * std::cos(2 * angle);
      }
    });
    call.Set(0, y);
  }
};

// Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole bins of the spectrum.
struct MelWeightMatrix {
  enum Input : uint8_t { kBands, kLength, kSampleRate, kLowest, kHighest };

  DataType type;

  explicit MelWeightMatrix(const Attributes& attributes) : type(OutputType(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {type, Dims{Dim::UnknownSize(), Dim::UnknownSize()}};
    io.Out(0).shape = Dims{FloorDivide(Count(io, kLength, "dft_length"), 2) + 1, Count(io, kBands, "num_mel_bins")};
  }

  void Run(Call& call) const {
    Tensor y = call.Temporary(DataType::kFloat64, call.OutShape(0));
    Zero(call.context(), y);
    const int64_t bins = y.dim(0), bands = y.dim(1);
    const double rate = ToDouble(call.In(kSampleRate)), length = ToDouble(call.In(kLength));
    const double lowest = ToDouble(call.In(kLowest)), highest = ToDouble(call.In(kHighest));
    const auto bin_of = [&](double hertz) { return FloorIndex((length + 1) * hertz / rate); };
    Require(rate > 0 && lowest >= 0 && lowest <= highest && bin_of(highest) <= bins,
            "the edges {} and {} Hz must be in order, from 0 to half the sample rate {}", lowest, highest, rate);
    constexpr double kKneeHertz = 700;
    const double first = std::log1p(lowest / kKneeHertz);
    const double step = (std::log1p(highest / kKneeHertz) - first) / static_cast<double>(bands + 2);
    const auto corner = [&](int64_t number) {
      return std::clamp<int64_t>(bin_of(kKneeHertz * std::expm1(first + step * static_cast<double>(number))), 0, bins);
    };
    call.context().ParallelFor(bands, 300 + 20 * static_cast<double>(bins / bands), [&](Chunk chunk) {
      for (int64_t band = chunk.begin; band < chunk.end; ++band) {
        const int64_t low = corner(band), peak = corner(band + 1), high = corner(band + 2);
        for (int64_t bin = low; bin < std::min(bins, std::max(high, peak + 1)); ++bin) {
          const int64_t foot = bin < peak ? low : high;
          y.data<double>()[bin * bands + band] =
              bin == peak ? 1 : static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
        }
      }
    });
    call.Set(0, y);
  }
};

}  // namespace

Operators WindowOps() {
  static constexpr Operator kOperators[] = {
      Define<CosineWindow, CosineWindow::kHann>("HannWindow"),
      Define<CosineWindow, CosineWindow::kBlackman>("BlackmanWindow"),
      Define<CosineWindow, CosineWindow::kHamming>("HammingWindow"),
      Define<MelWeightMatrix>("MelWeightMatrix", {.inputs = 5}),
  };
  return kOperators;
}

}  // namespace ortolan
