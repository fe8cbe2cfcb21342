#pragma once

// Which taps of which windows fall on the image.

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/index_range.h"

namespace ortolan {

// An equivalent window for which no sum of a few positions overflows. Throws if there is none.
Window WithoutOverflow(const Window& window);

// The product of one size over all axes, such as Volume(window, &WindowAxis::kernel).
int64_t Volume(const Window& window, int64_t WindowAxis::* size);

// Where a tap of an output's window falls. The functions below need a window from WithoutOverflow.
inline int64_t Position(const WindowAxis& axis, int64_t output, int64_t tap) {
  return output * axis.stride - axis.pad_before + tap * axis.dilation;
}

inline bool IsOnImage(const WindowAxis& axis, int64_t position) { return position >= 0 && position < axis.input; }

// How many of 0, step, 2 step and so on are less than `bound`.
inline int64_t StepsBelow(int64_t bound, int64_t step) {
  if (bound <= 0) return 0;
  return step == 1 ? bound : (bound - 1) / step + 1;
}

// The taps of an output's window that fall on `positions`.
inline IndexRange TapsOn(const WindowAxis& axis, int64_t output, IndexRange positions) {
  const int64_t first = Position(axis, output, 0);
  return Within({StepsBelow(positions.begin - first, axis.dilation), StepsBelow(positions.end - first, axis.dilation)},
                {0, axis.kernel});
}

// The outputs for which all of `taps` fall on the image.
inline IndexRange OutputsCovering(const WindowAxis& axis, IndexRange taps) {
  return Within({StepsBelow(-Position(axis, 0, taps.begin), axis.stride),
                 StepsBelow(axis.input - Position(axis, 0, taps.end - 1), axis.stride)},
                {0, axis.output});
}

// A row of outputs along the last axis. They are numbered through the whole batch.
struct OutputLine {
  int64_t image, depth, height;

  OutputLine(const Window& window, int64_t number)
      : image(number / window.axes[1].output / window.axes[0].output),
        depth(number / window.axes[1].output % window.axes[0].output),
        height(number % window.axes[1].output) {}

  void Advance(const Window& window) {
    if (++height < window.axes[1].output) return;
    height = 0;
    if (++depth < window.axes[0].output) return;
    depth = 0;
    ++image;
  }
};

}  // namespace ortolan
