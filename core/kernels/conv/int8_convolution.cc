#include "kernels/conv/int8_convolution.h"

#include <algorithm>
#include <optional>

#include "kernels/conv/window_geometry.h"

namespace ortolan {
namespace {

// The left-hand side: uint8 images with their padding written out, past whose end kernels may read a little. It uses
// the caller's images where those will do, and otherwise a copy. A row is a pointer to the start of an output's window.
class PaddedInput final : public LeftOperand {
 public:
  PaddedInput(const Context& context, const Int8Images& x, const Window& window, const Int8Layout& filter)
      : window_(window), filter_(filter), data_(x.data) {
    bool copies = x.params.is_signed || filter.ReadsBeyondRuns();
    for (int i = 0; i < Window::kAxes; ++i) copies |= window.axes[i].pad_before != 0 || Reach(i) > window.axes[i].input;
    steps_[Window::kAxes] = filter.inputs();
    for (int i = Window::kAxes; i-- > 0;) {
      steps_[i] = CheckedMultiply(steps_[i + 1], copies ? Reach(i) : window.axes[i].input);
    }
    if (!copies) return;
    const int64_t bytes = CheckedMultiply(x.count, steps_[0]);
    uint8_t* copy = copy_.emplace(context, CheckedAdd(bytes, kAlignment)).data();
    std::fill_n(copy + bytes, kAlignment, 0);
    context.ParallelFor(bytes / steps_[2], 50 + 0.1 * static_cast<double>(steps_[2]), [&](Chunk chunk) {
      for (int64_t line = chunk.begin; line < chunk.end; ++line) CopyLine(x, line, copy + line * steps_[2]);
    });
    data_ = copy;
  }

  int64_t ScratchBytes(int64_t rows, int64_t /*depth*/) const override { return rows * kPointerBytes; }

  LeftBlock Fetch(int64_t group, IndexRange pixels, IndexRange /*depth*/, std::byte* scratch) const override {
    const auto& [depth, height, width] = window_.axes;
    auto* starts = reinterpret_cast<const uint8_t**>(scratch);
    const int64_t pixel_step = width.stride * steps_[3];
    OutputLine line(window_, pixels.begin / width.output);
    for (int64_t left = pixels.size(), first = pixels.begin % width.output; left > 0;
         first = 0, line.Advance(window_)) {
      const uint8_t* start = data_ + group * filter_.group_inputs + line.image * steps_[0] +
                             line.depth * depth.stride * steps_[1] + line.height * height.stride * steps_[2];
      const int64_t end = std::min(width.output, first + left);
      for (int64_t column = first; column < end; ++column) *starts++ = start + column * pixel_step;
      left -= end - first;
    }
    return {.data = scratch, .stride = kPointerBytes, .runs = filter_.runs};
  }

  // Where a tap lies, from the start of its window.
  int64_t FindTap(int64_t tap) const {
    int64_t offset = 0;
    for (int i = Window::kAxes; i-- > 0; tap /= window_.axes[i].kernel) {
      offset += tap % window_.axes[i].kernel * window_.axes[i].dilation * steps_[i + 1];
    }
    return offset;
  }

 private:
  static constexpr int64_t kPointerBytes = sizeof(uint8_t*);

  // How many positions the windows cover, padding included.
  int64_t Reach(int index) const {
    const WindowAxis& axis = window_.axes[index];
    return Position(axis, axis.output - 1, axis.kernel - 1) + axis.pad_before + 1;
  }

  void CopyLine(const Int8Images& x, int64_t line, uint8_t* __restrict to) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t plane = line / Reach(1), z = plane % Reach(0) - depth.pad_before,
                  y = line % Reach(1) - height.pad_before;
    const int64_t channels = steps_[3], columns = std::min(width.input, Reach(2) - width.pad_before);
    const int64_t count = IsOnImage(depth, z) && IsOnImage(height, y) ? std::max<int64_t>(0, columns) * channels : 0;
    const int64_t before = count > 0 ? width.pad_before * channels : 0;
    const auto zero = static_cast<uint8_t>(x.params.zero - x.params.lowest());
    std::fill_n(to, before, zero);
    std::fill(to + before + count, to + steps_[2], zero);
    if (count == 0) return;
    const uint8_t* from = x.data + ((plane / Reach(0) * depth.input + z) * height.input + y) * width.input * channels;
    const uint8_t flip = x.params.is_signed ? 128 : 0;
    for (int64_t i = 0; i < count; ++i) to[before + i] = from[i] ^ flip;
  }

  const Window& window_;
  const Int8Layout& filter_;
  const uint8_t* data_;
  int64_t steps_[Window::kAxes + 1];  // Between images, planes, lines and pixels.
  std::optional<Scratch<uint8_t>> copy_;
};

}  // namespace

void ConvolveInt8(const Context& context, const Int8Images& x, const Window& given, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue) {
  const Window window = WithoutOverflow(given);
  const int64_t rows = x.count * Volume(window, &WindowAxis::output);
  if (rows == 0) return;
  const Int8Layout& layout = filter.layout;
  const PaddedInput input(context, x, window, layout);
  const Scratch<int64_t> run_offsets(context, layout.runs);
  for (int64_t run = 0; run < layout.runs; ++run) run_offsets.data()[run] = input.FindTap(run * layout.run_taps);
  MultiplyByFilter(context, {input, run_offsets.data(), rows, x.params}, filter, Int8Results::kSideBySide, y, epilogue);
}

}  // namespace ortolan
