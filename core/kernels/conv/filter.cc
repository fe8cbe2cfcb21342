#include "kernels/conv/filter.h"

#include "base/error.h"
#include "kernels/conv/window_geometry.h"

namespace ortolan {

bool Filter::AllPieces(FunctionRef<bool(const FilterPiece&)> test) const {
  if (reader == nullptr) return test({weights, {0, groups * outputs}, {0, inputs}, taps});
  for (size_t index = 0; index < reader->pieces(); ++index) {
    if (!test(reader->Read(index))) return false;
  }
  return true;
}

void Filter::ForEachPiece(FunctionRef<void(const FilterPiece&)> visit) const {
  AllPieces([&](const FilterPiece& piece) {
    visit(piece);
    return true;
  });
}

Filter FilterOf(const float* weights, int64_t output_channels, int64_t input_channels, int64_t groups,
                const Window& window) {
  Require(groups > 0 && input_channels % groups == 0 && output_channels % groups == 0,
          "{} input and {} output channels do not divide into {} groups", input_channels, output_channels, groups);
  const int64_t taps = Volume(window, &WindowAxis::kernel);
  CheckedMultiply(CheckedMultiply(output_channels, input_channels / groups), taps);
  return {weights, groups, output_channels / groups, input_channels / groups, taps};
}

void ForEachBlock(const Context& context, const FilterPiece& piece, const PanelLayout& panels, int64_t rows,
                  int64_t most_rows, FunctionRef<void(const FilterBlock&, IndexRange)> body) {
  if (piece.outputs.size() == 0 || rows == 0) return;
  // Panels are counted through all groups here.
  const auto panel_of = [&](int64_t output) {
    return output / panels.columns * panels.panels + output % panels.columns / panels.width;
  };
  const int64_t first = panel_of(piece.outputs.begin), count = panel_of(piece.outputs.end - 1) + 1 - first;
  const int64_t runs = CeilDivide(rows, most_rows);
  const double cycles = static_cast<double>(piece.depth() * panels.width) / static_cast<double>(runs);
  context.ParallelFor(count * runs, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t group = (first + item / runs) / panels.panels, panel = (first + item / runs) % panels.panels;
      const int64_t start = group * panels.columns + panel * panels.width, row = item % runs * most_rows;
      const IndexRange outputs = Within({start, start + panels.Columns(panel).size()}, piece.outputs);
      const MatrixView weights = {piece.WeightsOf(outputs.begin), piece.depth(), outputs.size(), 1, piece.depth()};
      body({weights, group, panel, outputs.begin - start}, {row, std::min(rows, row + most_rows)});
    }
  });
}

}  // namespace ortolan
