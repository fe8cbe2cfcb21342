#include "kernels/conv/int8_filter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/int8_outliers.h"
#include "kernels/gemm/int8_overflow.h"

namespace ortolan {
namespace {

// What makes a weight or its zero point signed.
int SignShift(const Int8Weights& weights) { return weights.is_signed ? 0 : 128; }

// Packs the whole words of a filter with one tap whose inputs or outputs are dense, and returns how many inputs that
// was. A group has kWords words. Products of two activations do this in every run.
template <int kWords>
int64_t PackWords(const Int8Weights& weights, const uint8_t* from, int64_t columns, int64_t width,
                  uint32_t* __restrict to, uint32_t* __restrict sums) {
  if (weights.input_stride != 1 && weights.output_stride != 1) return 0;
  const int64_t words = weights.inputs / 4, input_stride = weights.input_stride, output_stride = weights.output_stride;
  const uint32_t flips = SignShift(weights) * 0x01010101U;
  for (int64_t word = 0; word < words; ++word, from += 4 * input_stride) {
    uint32_t* row = to + word / kWords * width * kWords + word % kWords;
    if (input_stride == 1) {
      for (int64_t place = 0; place < columns; ++place)
        std::memcpy(row + place * kWords, from + place * output_stride, 4);
    } else {
      const uint8_t *second = from + input_stride, *third = second + input_stride, *fourth = third + input_stride;
      for (int64_t place = 0; place < columns; ++place) {
        auto* bytes = reinterpret_cast<uint8_t*>(row + place * kWords);
        bytes[0] = from[place], bytes[1] = second[place], bytes[2] = third[place], bytes[3] = fourth[place];
      }
    }
    for (int64_t place = 0; place < columns; ++place) {
      const uint32_t plus_128 = (row[place * kWords] ^= flips) ^ 0x80808080;
      const uint32_t pairs = (plus_128 & 0x00FF00FF) + (plus_128 >> 8 & 0x00FF00FF);
      sums[place] += (pairs & 0xFFFF) + (pairs >> 16) - 4 * 128;
    }
  }
  return 4 * words;
}

// Writes the part of a panel that the weights have, and adds it to the sum of each column. The first part clears both.
void PackPanel(const Int8Weights& weights, const BlockOrigin& origin, const Int8Layout& layout, int64_t matrix,
               int64_t panel, uint32_t* to, uint32_t* sums) {
  const IndexRange columns = layout.panels.Columns(panel);
  const int64_t width = layout.panels.Stride(panel), group = layout.kernel().depth_group;
  const int64_t inputs = weights.inputs, input_stride = weights.input_stride;
  const int64_t run_bytes = layout.run_depth() * width * layout.panels.group_bytes;
  const int shift = SignShift(weights);
  if (origin.row == 0) {
    std::memset(to, 0, layout.runs * run_bytes);
    std::fill_n(sums, columns.size(), 0);
  }
  to += origin.row / 4 * width;
  const int64_t first_output = matrix * layout.panels.columns + columns.begin - origin.column;
  const uint8_t* first = weights.group_offsets != nullptr
                             ? weights.data + weights.group_offsets[matrix] + columns.begin * weights.output_stride
                             : weights.data + first_output * weights.output_stride;
  const int64_t done =
      layout.runs * layout.run_taps > 1
          ? 0
          : (group == 8 ? PackWords<2> : PackWords<1>)(weights, first, columns.size(), width, to, sums);
  for (int64_t place = 0; place < columns.size() && done < inputs; ++place) {
    const int64_t output = first_output + place;
    const uint8_t* from = first + place * weights.output_stride;
    uint32_t sum = 0;
    for (int64_t tap = 0; tap < layout.runs * layout.run_taps; ++tap) {
      auto* run = reinterpret_cast<int8_t*>(to) + tap / layout.run_taps * run_bytes + place * layout.panels.group_bytes;
      int64_t at = tap % layout.run_taps * layout.group_inputs + done;
      for (int64_t input = done; input < inputs; ++input, ++at) {
        const auto weight = static_cast<int8_t>(from[input * input_stride + tap] ^ shift);
        run[(at & -group) * width + (at & (group - 1))] = weight;
        sum += weight;
      }
      // A depthwise weight has 16 bits, so its zero point is subtracted here.
      if (layout.method == Int8Layout::kDepthwise) to[tap * width + place] = *run + shift - weights.zeros[output];
    }
    sums[place] += sum;
  }
}

OutlierList TakeOutliers(const Int8Layout& layout, int64_t panel, uint32_t* words) {
  const int lanes = layout.kernel().vector_columns;
  return {words, lanes, layout.panels.Stride(panel) / lanes, layout.runs, layout.run_depth()};
}

double CyclesOfPanel(const PanelLayout& layout) {
  return 2.0 * static_cast<double>(layout.depth * layout.width * layout.group_bytes);
}

// Calls body(matrix, panel, thread) for each panel of a piece, in parallel.
void ForEachPanel(const Context& context, const Int8Weights& piece, const BlockOrigin& origin,
                  const PanelLayout& layout, FunctionRef<void(int64_t, int64_t, int)> body) {
  const auto panels_before = [&](int64_t output) {
    return output / layout.columns * layout.panels + CeilDivide(output % layout.columns, layout.width);
  };
  const IndexRange own = {panels_before(origin.column), panels_before(origin.column + piece.groups * piece.outputs)};
  context.ParallelFor(own.size(), CyclesOfPanel(layout), [&](Chunk chunk) {
    for (int64_t item = own.begin + chunk.begin; item < own.begin + chunk.end; ++item) {
      body(item / layout.panels, item % layout.panels, chunk.thread);
    }
  });
}

// The rows of the layout's panels, which follow from its runs and its method.
int64_t DepthOf(const Int8Layout& layout) {
  const MicroKernel& kernel = layout.kernel();
  const int64_t groups = CeilDivide(std::max<int64_t>(1, layout.run_inputs()), kernel.depth_group);
  return layout.runs * RoundUp(groups, kernel.depth_step);
}

// Moves the outliers of all panels into one list. They can be as large as the panels, so it takes a few at a time.
void MoveOutliers(const Context& context, const Int8Layout& layout, std::byte* to) {
  constexpr int64_t kMostBatches = 64, kFewestBatchBytes = 512 << 10;
  const PanelLayout& panels = layout.panels;
  const Int8Layout::Sections sections = layout.sections();
  auto* starts = reinterpret_cast<int64_t*>(to + sections.outlier_starts);
  auto* entries = reinterpret_cast<Int8Outlier*>(to + sections.outlier_entries);
  auto* values = reinterpret_cast<int8_t*>(to + sections.outlier_values);
  const int64_t all = panels.matrices * panels.panels;
  const int64_t batches =
      std::clamp<int64_t>((sections.end - sections.outlier_entries) / kFewestBatchBytes, 1, kMostBatches);
  int64_t count = 0;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const IndexRange own = PartOf(all, batches, batch);
    std::vector<OutlierList> lists(own.size());
    context.ParallelFor(own.size(), CyclesOfPanel(panels), [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const int64_t matrix = (own.begin + i) / panels.panels, panel = (own.begin + i) % panels.panels;
        lists[i] = TakeOutliers(layout, panel, panels.Row<uint32_t>(to, matrix, panel, 0));
      }
    });
    for (const OutlierList& list : lists) {
      for (const int64_t start : list.starts) *starts++ = count + start;
      entries = std::ranges::copy(list.entries, entries).out;
      values = std::ranges::copy(list.values, values).out;
      count += std::ssize(list.entries);
    }
  }
  *starts = count;
}

// Completes a layout whose runs and method are chosen.
void LayOutMatrices(const Int8Weights& weights, Int8Layout& layout) {
  layout.panels = {layout.kernel(), weights.groups, DepthOf(layout), weights.outputs, PanelLayout::kPadded};
  const int64_t outputs = layout.outputs();
  layout.has_weight_zeros = std::count(weights.zeros, weights.zeros + outputs, SignShift(weights)) != outputs ? 1 : 0;
}

}  // namespace

Int8Layout::Sections Int8Layout::sections() const {
  int64_t end = 0;
  const auto take = [&](int64_t bytes) { return std::exchange(end, RoundUp(end + bytes, kAlignment)); };
  const int64_t lanes = method == kWithOutliers ? kernel().vector_columns : 0;
  take(panels.bytes());
  return {.shifts = take(4 * outputs()),
          .totals = take(4 * outputs()),
          .weight_zeros = take(has_weight_zeros != 0 ? 4 * outputs() : 0),
          .safe_norms = take(method == kChecked ? 4 * (panels.depth + kMostLanes) : 0),
          .outlier_starts = take(lanes > 0 ? 8 * (panels.matrices * panels.stored_columns / lanes + 1) : 0),
          .outlier_entries = take(outlier_entries * int64_t{sizeof(Int8Outlier)}),
          .outlier_values = take(outlier_entries * 2 * 4 * lanes),
          .end = end};
}

const MicroKernel& Int8Layout::kernel() const {
  const auto& kernels = Kernels<Int8Kernels>(isa);
  const MicroKernel* by_method[] = {&kernels.dense, &kernels.depthwise, &kernels.with_outliers, &kernels.checked};
  return *by_method[method];
}

bool Int8Layout::ReadsBeyondRuns() const {
  if (method == kDepthwise) return panels.columns != panels.stored_columns;
  if (method == kWithOutliers) return run_inputs() % Int8Outlier::kInputs != 0;
  return run_inputs() != run_depth() * kernel().depth_group;
}

int64_t Int8Layout::OutputMultiple() const {
  return panels.matrices == 1 || panels.columns % panels.width == 0 ? panels.width : panels.columns;
}

// Outliers are listed by blocks of a run's inputs, which must not straddle two pieces.
int64_t Int8Layout::InputMultiple() const {
  const bool straddles = method == kWithOutliers && run_taps > 1 && group_inputs % Int8Outlier::kInputs != 0;
  return straddles ? group_inputs : Int8Outlier::kInputs;
}

Int8Layout ChooseLayout(const Context& context, const Int8Weights& weights, const Window& window, Isa isa) {
  using enum Int8Layout::Method;
  const int64_t outputs = weights.groups * weights.outputs;
  const int64_t run_taps = weights.groups == 1 && window.axes[2].dilation == 1 ? window.axes[2].kernel : 1;
  Int8Layout layout = {.groups = weights.groups,
                       .group_inputs = weights.inputs,
                       .runs = Volume(window, &WindowAxis::kernel) / run_taps,
                       .run_taps = run_taps,
                       .isa = isa,
                       .method = kDense};
  if (weights.groups > 1 && weights.inputs == 1 && weights.outputs == 1) {
    layout.method = kDepthwise;
    layout.panels = {layout.kernel(), 1, layout.runs, outputs, PanelLayout::kPadded};
    return layout;
  }
  if (Kernels<Int8Kernels>(isa).checked.multiply != nullptr) {
    layout.method = weights.small_inputs && weights.groups == 1 ? kChecked : kWithOutliers;
  }
  LayOutMatrices(weights, layout);
  if (layout.method == kWithOutliers && weights.data != nullptr) {
    layout.outlier_entries = CountOutlierEntries(context, weights, {}, layout);
  }
  return layout;
}

Int8Layout LayoutForOneUse(const Int8Weights& weights, Isa isa) {
  Int8Layout layout = {.groups = weights.groups,
                       .group_inputs = weights.inputs,
                       .runs = 1,
                       .run_taps = 1,
                       .isa = isa,
                       .method = Int8Layout::kDense};
  LayOutMatrices(weights, layout);
  return layout;
}

void Pack(const Context& context, const Int8Weights& weights, const Int8Layout& layout, std::byte* to) {
  PackBlock(context, weights, {}, layout, to);
  FinishPacking(context, weights, layout, to);
}

int64_t CountOutlierEntries(const Context& context, const Int8Weights& piece, const BlockOrigin& origin,
                            Int8Layout layout) {
  layout.group_inputs = piece.inputs;
  layout.panels.depth = DepthOf(layout);
  const Scratch<uint32_t> words(Context(), CheckedMultiply(layout.panels.depth, layout.panels.width),
                                context.threads());
  std::atomic<int64_t> count = 0;
  ForEachPanel(context, piece, origin, layout.panels, [&](int64_t matrix, int64_t panel, int thread) {
    uint32_t sums[kMostPanelColumns];
    PackPanel(piece, {.column = origin.column}, layout, matrix, panel, words.data(thread), sums);
    count += std::ssize(TakeOutliers(layout, panel, words.data(thread)).entries);
  });
  return count;
}

void PackBlock(const Context& context, const Int8Weights& piece, const BlockOrigin& origin, const Int8Layout& layout,
               std::byte* to) {
  const PanelLayout& panels = layout.panels;
  auto* totals = reinterpret_cast<uint32_t*>(to + layout.sections().totals);
  ForEachPanel(context, piece, origin, panels, [&](int64_t matrix, int64_t panel, int /*thread*/) {
    PackPanel(piece, origin, layout, matrix, panel, panels.Row<uint32_t>(to, matrix, panel, 0),
              totals + matrix * panels.columns + panels.Columns(panel).begin);
  });
}

void FinishPacking(const Context& context, const Int8Weights& weights, const Int8Layout& layout, std::byte* to) {
  const PanelLayout& panels = layout.panels;
  const Int8Layout::Sections sections = layout.sections();
  std::fill(to + panels.bytes(), to + sections.totals, std::byte{0});
  std::fill(to + sections.totals + 4 * layout.outputs(), to + sections.end, std::byte{0});
  const auto array = [&](int64_t section) { return reinterpret_cast<uint32_t*>(to + section); };
  uint32_t *shifts = array(sections.shifts), *totals = array(sections.totals), *zeros = array(sections.weight_zeros);

  const int input_shift = layout.method == Int8Layout::kDepthwise ? 0 : Kernels<Int8Kernels>(layout.isa).input_shift;
  const auto depth = static_cast<uint32_t>(layout.runs * layout.run_inputs());
  const uint32_t sign_shift = SignShift(weights);
  const bool has_zeros = layout.has_weight_zeros != 0;
  for (int64_t output = 0, outputs = layout.outputs(); output < outputs; ++output) {
    const uint32_t zero = weights.zeros[output] - sign_shift;
    shifts[output] = totals[output] * input_shift;
    totals[output] -= zero * depth;
    if (has_zeros) zeros[output] = zero;
  }
  if (layout.method == Int8Layout::kWithOutliers) MoveOutliers(context, layout, to);
  if (layout.method == Int8Layout::kChecked) {
    FindSafeNorms(context, {panels, to}, reinterpret_cast<int32_t*>(to + sections.safe_norms));
  }
}

}  // namespace ortolan
