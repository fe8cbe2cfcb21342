#pragma once

// Weights of int8 or uint8, packed for Int8Kernels. Unsigned weights and their zero points become signed, less 128.
//
// Each group of the convolution is a matrix in padded panels (gemm/panels.h), and a depthwise filter is a single one.
// The rows of a matrix go by tap and then by input channel. Neighbouring taps whose inputs are neighbours in the image
// form one run, which is filled up with zeros to whole steps of the kernel. For a 3 by 3 filter of 3 channels and
// steps of one word, each line of the filter is a run of 9 weights in 3 words:
//
//     run 0:  | t0c0 t0c1 t0c2 t1c0 | t1c1 t1c2 t2c0 t2c1 | t2c2  0  0  0 |      run 1:  | t3c0 ...
//
// The arrays of Int8Layout::Sections follow the panels.

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/gemm/int8_kernels.h"
#include "kernels/gemm/packed.h"
#include "kernels/gemm/panels.h"

namespace ortolan {

// Weights as a model has them: [output channel, input channel of its group, tap], with dense taps. No size may be 0.
struct Int8Weights {
  const uint8_t* data;
  bool is_signed;
  int64_t groups, outputs, inputs;  // The last two are of one group.
  int64_t output_stride, input_stride;
  const int32_t* zeros;  // One for each output channel.
  // Whether most inputs will be near their lowest value, as after a Relu. Only the speed depends on it.
  bool small_inputs = false;
  // Where each group starts, if they do not simply follow one another; or null.
  const int64_t* group_offsets = nullptr;
};

struct Int8Layout {
  // The last two are for kernels that sum in int16: see gemm/int8_outliers.h and gemm/int8_overflow.h.
  enum Method : uint16_t { kDense, kDepthwise, kWithOutliers, kChecked };

  // Where the arrays after the panels start, in bytes. gemm/int8_output.h explains the first three.
  struct Sections {
    int64_t shifts, totals, weight_zeros, safe_norms, outlier_starts, outlier_entries, outlier_values, end;
  };

  Sections sections() const;
  int64_t bytes() const { return sections().end; }
  const MicroKernel& kernel() const;

  int64_t inputs() const { return groups * group_inputs; }
  int64_t outputs() const { return panels.matrices * panels.columns; }
  int64_t run_inputs() const { return run_taps * group_inputs; }
  int64_t run_depth() const { return panels.depth / runs; }
  // Whether the kernel reads beyond the end of a run, by up to kAlignment bytes.
  bool ReadsBeyondRuns() const;
  // Pieces of the weights start and end at multiples of these, or at the end.
  int64_t OutputMultiple() const;
  int64_t InputMultiple() const;

  PanelLayout panels;
  int64_t groups, group_inputs;
  int64_t runs, run_taps;
  int64_t outlier_entries;
  Isa isa;
  Method method;
  uint16_t has_weight_zeros;  // Whether the output stage must subtract any.
};

using Int8Filter = Packed<Int8Layout>;

// Reads the zero points, and the weights if there may be outliers. Of the window, only the kernel and dilations count.
// Weights without data get no `outlier_entries`: those of their pieces are then to be added.
Int8Layout ChooseLayout(const Context& context, const Int8Weights& weights, const Window& window,
                        Isa isa = ActiveIsa());
// For matrices that are multiplied only once, so that a search for outliers would not pay. These may have no inputs.
Int8Layout LayoutForOneUse(const Int8Weights& weights, Isa isa);
void Pack(const Context& context, const Int8Weights& weights, const Int8Layout& layout, std::byte* to);

// A piece may cross groups: the origin's column counts the outputs of all groups, and its row the inputs of one. The
// pieces must be packed in their order, and FinishPacking, which needs no data, comes last.
int64_t CountOutlierEntries(const Context& context, const Int8Weights& piece, const BlockOrigin& origin,
                            Int8Layout layout);
void PackBlock(const Context& context, const Int8Weights& piece, const BlockOrigin& origin, const Int8Layout& layout,
               std::byte* to);
void FinishPacking(const Context& context, const Int8Weights& weights, const Int8Layout& layout, std::byte* to);

inline Panels PanelsOf(const Int8Filter& filter) { return {filter.layout.panels, filter.data}; }

}  // namespace ortolan
