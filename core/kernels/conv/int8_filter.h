#pragma once

#include <cstdint>
#include <vector>

#include "base/threads/context.h"
#include "kernels/conv/window.h"
#include "kernels/gemm/int8_kernels.h"
#include "kernels/gemm/int8_outliers.h"
#include "kernels/index_range.h"

namespace ortolan {

// [output channel, input channel of its group, tap], where the taps are next to each other.
struct Int8Weights {
  const uint8_t* data;
  bool is_signed;
  int64_t groups, outputs, inputs;  // The last two are of one group.
  int64_t output_stride, input_stride;
  const int32_t* zeros;  // One for each output channel.
  // Whether most inputs will be near their lowest level, as after a Relu. Only the speed depends on it.
  bool small_inputs = false;
};

// Weights of int8 or uint8, in panels for Int8Kernels.
class Int8Filter {
 public:
  struct Panel {
    IndexRange columns;
    int64_t first_input;  // The channel that its runs start at.
    int vectors;
    uint32_t* words;
    int64_t size;
    RemainderList remainders;
  };

  // No size may be 0. Of the window, only the kernel and dilations count.
  Int8Filter(const Context& context, const Int8Weights& weights, const Window& window, Isa isa = ActiveIsa());

  Isa isa() const { return isa_; }
  const Int8Kernels& kernels() const { return *kernels_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  bool depthwise() const { return depthwise_; }
  // How many taps along the last axis make one run, and how many inputs that is.
  int64_t run_taps() const { return run_taps_; }
  int64_t runs() const { return taps_ / run_taps_; }
  int64_t run_inputs() const { return run_inputs_; }
  int64_t run_words() const { return RoundUp(CeilDivide(run_inputs_, 4), depthwise_ ? 1 : kernels_->step_words); }
  int64_t column_words() const { return runs() * run_words(); }
  // Whether the kernel reads up to Int8Kernels::kMostLanes bytes beyond the end of a run.
  bool reads_beyond() const {
    if (depthwise_) return inputs_ % kernels_->lanes != 0;
    return run_inputs_ % (kernels_->step_words > 1 ? Int8Remainder::kInputs : 4) != 0;
  }
  const std::vector<Panel>& panels() const { return panels_; }

  // The exact sum of a column is the kernel's, plus its shift, less its total times the input's zero, less its weights'
  // zero times the sum of the row's bytes.
  const uint32_t* shifts() const { return shifts_.data(); }
  const uint32_t* totals() const { return totals_.data(); }
  // Null where all are 0.
  const uint32_t* weight_zeros() const { return zeros_.empty() ? nullptr : zeros_.data(); }
  // Null unless products must mind their hazards.
  const int32_t* safe_norms() const { return safe_norms_.empty() ? nullptr : safe_norms_.data(); }

 private:
  void Pack(const Int8Weights& weights, Panel& panel);

  Isa isa_;
  const Int8Kernels* kernels_;
  int64_t inputs_, outputs_, taps_;
  bool depthwise_;
  int64_t run_taps_, run_inputs_;
  Scratch<uint32_t> words_;
  std::vector<Panel> panels_;
  std::vector<uint32_t> shifts_, totals_, zeros_;
  std::vector<int32_t> safe_norms_;
};

}  // namespace ortolan
