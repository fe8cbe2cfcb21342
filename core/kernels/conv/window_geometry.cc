#include "kernels/conv/window_geometry.h"

#include "base/error.h"
#include "base/integer.h"

namespace ortolan {

Window WithoutOverflow(const Window& window) {
  constexpr int64_t kFarthest = int64_t{1} << 60;
  const auto near = [](int64_t count, int64_t step) {
    int64_t distance = 0;
    return !__builtin_mul_overflow(count, step, &distance) && distance >= -kFarthest && distance <= kFarthest;
  };
  Window safe = window;
  for (WindowAxis& axis : safe.axes) {
    Require(axis.kernel > 0 && axis.stride > 0 && axis.dilation > 0,
            "a window's size, stride and dilation must be positive, but are {}, {} and {}", axis.kernel, axis.stride,
            axis.dilation);
    Require(axis.input >= 0 && axis.output >= 0, "a window cannot turn {} positions into {}", axis.input, axis.output);
    if (axis.output <= 1) axis.stride = 1;
    if (axis.kernel == 1) axis.dilation = 1;
    Require(near(axis.output - 1, axis.stride) && near(axis.kernel - 1, axis.dilation) && near(1, axis.pad_before) &&
                near(1, axis.pad_after) && near(1, axis.input),
            "a window of size {}, stride {}, dilation {} and pads {} and {} reaches too far", axis.kernel, axis.stride,
            axis.dilation, axis.pad_before, axis.pad_after);
  }
  return safe;
}

int64_t Volume(const Window& window, int64_t WindowAxis::* size) {
  const auto& [depth, height, width] = window.axes;
  if (depth.*size == 0 || height.*size == 0 || width.*size == 0) return 0;
  return CheckedMultiply(CheckedMultiply(depth.*size, height.*size), width.*size);
}

}  // namespace ortolan
