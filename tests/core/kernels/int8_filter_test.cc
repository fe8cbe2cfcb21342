// An int8 filter that is packed in pieces gets the layout and the bytes of the whole.

#include "kernels/conv/int8_filter.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "kernels/window_support.h"

namespace ortolan::testing {
namespace {

std::vector<IndexRange> RandomCuts(Random& random, int64_t size, int64_t multiple) {
  std::vector<IndexRange> ranges;
  for (int64_t first = 0; first < size; first = ranges.back().end) {
    ranges.push_back({first, std::min(size, first + multiple * random.Between(1, 3))});
  }
  return ranges;
}

// Returns the method.
Int8Layout::Method CheckInt8Pieces(Random& random, const Int8Weights& whole, const Window& window, Isa isa) {
  Int8Weights sizes = whole;
  sizes.data = nullptr;
  Int8Layout layout = ChooseLayout({}, sizes, window, isa);
  std::vector<std::pair<Int8Weights, BlockOrigin>> pieces;
  for (const IndexRange outputs : RandomCuts(random, whole.groups * whole.outputs, layout.OutputMultiple())) {
    for (const IndexRange inputs : RandomCuts(random, whole.inputs, layout.InputMultiple())) {
      Int8Weights piece = whole;
      piece.data += outputs.begin * whole.output_stride + inputs.begin * whole.input_stride;
      piece.zeros += outputs.begin;
      piece.groups = 1;
      piece.outputs = outputs.size();
      piece.inputs = inputs.size();
      const BlockOrigin origin = {.row = inputs.begin, .column = outputs.begin};
      if (layout.method == Int8Layout::kWithOutliers)
        layout.outlier_entries += CountOutlierEntries({}, piece, origin, layout);
      pieces.emplace_back(piece, origin);
    }
  }
  const Owned expected(Context(), whole, ChooseLayout({}, whole, window, isa));
  REQUIRE(layout.outlier_entries == expected.layout.outlier_entries);
  const Scratch<std::byte> packed({}, layout.bytes());
  std::fill_n(packed.data(), layout.bytes(), std::byte{0x55});
  for (const auto& [piece, origin] : pieces) PackBlock(WithThreads(3), piece, origin, layout, packed.data());
  FinishPacking({}, sizes, layout, packed.data());
  CHECK(std::equal(expected.data, expected.data + layout.bytes(), packed.data()));
  return layout.method;
}

TEST_CASE("an int8 filter in pieces is packed as the whole is, by every method") {
  ForEachIsa([&](Isa isa) {
    Random random(1);
    std::set<Int8Layout::Method> methods;
    for (int round = 0; round < 60; ++round) {
      INFO("round ", round);
      const bool depthwise = round % 6 == 0;
      const int64_t groups = depthwise ? 300 : random.Pick({1, 1, 2, 5});
      const int64_t outputs = depthwise ? 1 : random.Pick({3, 64, 128, 150});
      const int64_t inputs = depthwise ? 1 : random.Pick({5, 64, 75});
      const int64_t height = random.Between(1, 2), width = random.Between(1, 3), taps = height * width;
      Window window;
      window.axes[1] = Axis(4, height, 1, 0, 0);
      window.axes[2] = Axis(4, width, 1, 0, 0);
      std::vector<uint8_t> weights(groups * outputs * inputs * taps);
      std::ranges::generate(weights, [&] { return random.Bits(); });
      std::vector<int32_t> zeros(groups * outputs);
      std::ranges::generate(zeros, [&] { return random.Between(0, 127); });
      const Int8Weights whole = {weights.data(), random.OneIn(2), groups,         outputs, inputs, inputs * taps,
                                 taps,           zeros.data(),    random.OneIn(2)};
      methods.insert(CheckInt8Pieces(random, whole, window, isa));
    }
    CHECK(methods.size() == (Kernels<Int8Kernels>(isa).checked.multiply != nullptr ? 3 : 2));
  });
}

}  // namespace
}  // namespace ortolan::testing
