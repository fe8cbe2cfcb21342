#include "kernels/conv/int8_filter.h"

#include <algorithm>
#include <span>

#include "base/memory/lasting_heap.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/int8_overflow.h"

namespace ortolan {

Int8Filter::Int8Filter(const Context& context, const Int8Weights& weights, const Window& window, Isa isa)
    : isa_(isa),
      kernels_(&Kernels<Int8Kernels>(isa_)),
      inputs_(weights.groups * weights.inputs),
      outputs_(weights.groups * weights.outputs),
      taps_(Volume(window, &WindowAxis::kernel)),
      depthwise_(weights.groups > 1 && weights.inputs == 1 && weights.outputs == 1),
      run_taps_(weights.groups == 1 && window.axes[2].dilation == 1 ? window.axes[2].kernel : 1),
      run_inputs_(run_taps_ * weights.inputs),
      words_(Outliving(context),
             CheckedMultiply(column_words(), depthwise_ ? RoundUp(outputs_, kernels_->lanes)
                                                        : weights.groups * RoundUp(weights.outputs, kernels_->lanes))),
      shifts_(outputs_),
      totals_(outputs_),
      zeros_(outputs_ + Int8Kernels::kMostLanes) {
  const int64_t together = depthwise_ ? outputs_ : weights.outputs;
  uint32_t* words = words_.data();
  for (int64_t first = 0; first < outputs_; first = panels_.back().columns.end, words += panels_.back().size) {
    const int64_t columns = std::min<int64_t>(kernels_->widest_panel, together - first % together);
    const auto vectors = static_cast<int>(CeilDivide(columns, kernels_->lanes));
    panels_.push_back({{first, first + columns},
                       first / weights.outputs * weights.inputs,
                       vectors,
                       words,
                       column_words() * vectors * kernels_->lanes});
  }
  const bool may_overflow = !depthwise_ && kernels_->step_words > 1;
  const bool checks_saturation = may_overflow && weights.small_inputs && weights.groups == 1;
  context.ParallelFor(std::ssize(panels_), 8.0 * static_cast<double>(panels_.front().size), [&](Chunk chunk) {
    for (Panel& panel : std::span(panels_).subspan(chunk.begin, chunk.size())) {
      Pack(weights, panel);
      if (may_overflow && !checks_saturation)
        panel.remainders = RemainderList(panel.words, kernels_->lanes, panel.vectors, runs(), run_words());
    }
  });
  if (checks_saturation) safe_norms_ = SafeNorms(context, *this);
  if (std::ranges::count(zeros_, 0) == std::ssize(zeros_)) zeros_ = std::vector<uint32_t>();
}

void Int8Filter::Pack(const Int8Weights& weights, Panel& panel) {
  const int64_t width = int64_t{panel.vectors} * kernels_->lanes, run_words = this->run_words();
  const int64_t inputs = weights.inputs, input_stride = weights.input_stride;
  const int flip = weights.is_signed ? 0 : 128;  // Makes each weight signed.
  std::fill_n(panel.words, panel.size, 0);
  for (int64_t column = panel.columns.begin; column < panel.columns.end; ++column) {
    const uint8_t* from = weights.data + column * weights.output_stride;
    uint32_t* words = panel.words + (column - panel.columns.begin);
    const int32_t zero = weights.zeros[column] - flip;
    uint32_t total = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      auto* run = reinterpret_cast<int8_t*>(words + tap / run_taps_ * run_words * width);
      for (int64_t input = 0, at = tap % run_taps_ * inputs; input < inputs; ++input, ++at) {
        const auto weight = static_cast<int8_t>(from[input * input_stride + tap] ^ flip);
        run[(at & ~int64_t{3}) * width + (at & 3)] = weight;
        total += weight;
      }
      if (depthwise_) words[tap * width] = (*run - zero) & 0xFFFF;
    }
    totals_[column] = total - static_cast<uint32_t>(zero * taps_ * inputs);
    if (depthwise_) continue;
    shifts_[column] = total * kernels_->unsigned_shift;
    zeros_[column] = zero;
  }
}

}  // namespace ortolan
