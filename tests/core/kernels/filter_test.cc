// A filter that is read in pieces gets the layout and the bytes of the whole.

#include "kernels/conv/filter.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "kernels/conv/convolution.h"
#include "kernels/window_support.h"

namespace ortolan::testing {
namespace {

// Cuts both the outputs and the inputs, at random places.
class RandomPieces final : public FilterReader {
 public:
  RandomPieces(Random& random, const Filter& whole) : whole_(whole) {
    const int64_t outputs = whole.groups * whole.outputs, cut = 2 * random.Between(0, whole.inputs / 2);
    for (IndexRange own = {0, 0}; own.end < outputs;) {
      own = {own.end, random.Between(own.end + 1, outputs)};
      for (const IndexRange inputs : {IndexRange{0, cut}, {cut, whole.inputs}}) {
        if (inputs.size() > 0) pieces_.push_back({nullptr, own, inputs, whole.taps});
      }
    }
  }

  size_t pieces() const override { return pieces_.size(); }

  FilterPiece Read(size_t index) override {
    FilterPiece piece = pieces_[index];
    weights_ = std::vector<float>(piece.outputs.size() * piece.depth());
    for (int64_t i = 0; i < piece.outputs.size(); ++i) {
      const int64_t first = (piece.outputs.begin + i) * whole_.inputs + piece.inputs.begin;
      std::copy_n(whole_.weights + first * whole_.taps, piece.depth(), &weights_[i * piece.depth()]);
    }
    piece.weights = weights_.data();
    return piece;
  }

 private:
  Filter whole_;
  std::vector<FilterPiece> pieces_;
  std::vector<float> weights_;
};

// Returns the method.
FilterLayout::Method CheckPieces(Random& random, const Filter& whole, const Window& window, Isa isa,
                                 Precision precision) {
  RandomPieces reader(random, whole);
  const Filter cut = {nullptr, whole.groups, whole.outputs, whole.inputs, whole.taps, &reader};
  const Owned expected(Context(), whole, ChooseLayout({}, whole, window, isa, {precision}));
  const FilterLayout layout = ChooseLayout({}, cut, window, isa, {precision});
  REQUIRE(std::memcmp(&layout, &expected.layout, sizeof layout) == 0);
  const Scratch<std::byte> packed({}, layout.bytes());
  std::fill_n(packed.data(), layout.bytes(), std::byte{0x55});
  Pack(WithThreads(3), cut, layout, packed.data());
  CHECK(std::equal(expected.data, expected.data + layout.bytes(), packed.data()));
  return layout.method;
}

TEST_CASE("a filter in pieces is packed as the whole is, by every method") {
  struct Sizes {
    int64_t groups, outputs, inputs, height, width, stride, side;
  };
  const Sizes layers[] = {{1, 70, 33, 3, 3, 1, 56},  {2, 35, 33, 3, 3, 1, 56}, {1, 64, 64, 3, 3, 1, 10},
                          {1, 70, 33, 1, 7, 2, 200}, {1, 70, 33, 5, 1, 1, 56}, {3, 150, 41, 1, 1, 1, 7},
                          {1, 70, 33, 2, 2, 2, 7},   {19, 1, 1, 3, 3, 1, 56},  {19, 2, 2, 3, 3, 1, 56},
                          {1, 3, 3, 5, 5, 1, 56},    {1, 2, 600, 2, 2, 2, 1}};
  Random random(1);
  ForEachIsa([&](Isa isa) {
    std::set<FilterLayout::Method> methods;
    for (const auto& [groups, outputs, inputs, height, width, stride, side] : layers) {
      Window window;
      window.axes[1] = Axis((side - 1) * (height > 1 ? stride : 1) + height, height, height > 1 ? stride : 1, 0, 0);
      window.axes[2] = Axis((side - 1) * stride + width, width, stride, 0, 0);
      std::vector<float> weights = random.Floats(groups * outputs * inputs * height * width);
      const Filter filter = {weights.data(), groups, outputs, inputs, height * width};
      const auto check = [&](Precision precision = Precision::kFloat32) {
        methods.insert(CheckPieces(random, filter, window, isa, precision));
      };
      check();
      check(Precision::kBfloat16);
      // The last output ignores a tap, and then all weights but the last are exact in 16 bits.
      for (int64_t input = 1; input <= inputs; ++input) weights[weights.size() - input * filter.taps] = 0;
      check();
      for (float& weight : weights) weight = static_cast<float>(random.Between(1, 127)) / 64;
      check();
      weights.back() = 0.1F;
      check();
    }
    if (isa != Isa::kBaseline) CHECK(methods.size() == FilterLayout::kPlanar + 1);
  });
}

}  // namespace
}  // namespace ortolan::testing
