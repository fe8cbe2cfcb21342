#pragma once

// The float weights of a convolution, as a model has them. A load reads a large filter a piece at a time, so that it is
// not in memory twice.

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/panels.h"

namespace ortolan {

// Dense [outputs, inputs, taps]. The outputs are counted through all groups, and the inputs within one.
struct FilterPiece {
  int64_t depth() const { return inputs.size() * taps; }
  const float* WeightsOf(int64_t output) const { return weights + (output - outputs.begin) * depth(); }

  const float* weights;
  IndexRange outputs, inputs;
  int64_t taps;
};

class FilterReader {
 public:
  virtual ~FilterReader() = default;

  virtual size_t pieces() const = 0;
  // The piece is valid until the next call. It starts at an even input.
  virtual FilterPiece Read(size_t index) = 0;
};

struct Filter {
  int64_t size() const { return groups * outputs * inputs * taps; }
  // Stops at the first piece that fails.
  bool AllPieces(FunctionRef<bool(const FilterPiece&)> test) const;
  void ForEachPiece(FunctionRef<void(const FilterPiece&)> visit) const;

  const float* weights;  // Dense [groups, outputs, inputs, taps], unless there is a reader.
  int64_t groups;
  int64_t outputs, inputs;  // The channels of one group.
  int64_t taps;
  FilterReader* reader = nullptr;
};

// From the numbers of channels over all groups. Throws unless the groups divide them.
Filter FilterOf(const float* weights, int64_t output_channels, int64_t input_channels, int64_t groups,
                const Window& window);

// The outputs of a piece that lie in one panel of one group.
struct FilterBlock {
  MatrixView weights;  // [inputs * taps, outputs], for all of the piece's inputs.
  int64_t group, panel;
  int64_t place;  // Of its first output in the panel.
};

// Covers a piece with blocks, and for each of them the range from 0 to `rows` with runs of at most `most_rows`.
// `panels` has a column for each output of a group. Runs in parallel.
void ForEachBlock(const Context& context, const FilterPiece& piece, const PanelLayout& panels, int64_t rows,
                  int64_t most_rows, FunctionRef<void(const FilterBlock& block, IndexRange rows)> body);

}  // namespace ortolan
