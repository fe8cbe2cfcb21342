#include "ops/shape/padding.h"

#include <algorithm>

#include "base/error.h"
#include "ops/shape/layout.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// One axis of the output, of which indices `begin` to `end` - 1 have been filled so far.
struct Borders {
  TensorCopier copy;
  Tensor tensor;
  int64_t axis, begin, end;

  Tensor Before() const { return tensor.Sliced(axis, 0, begin); }
  Tensor After() const { return tensor.Sliced(axis, end, tensor.dim(axis) - end); }

  void Fill(const Tensor& value) const {
    for (const Tensor& border : {Before(), After()}) copy(value, border);
  }

  void RepeatEdges() const {
    copy(tensor.Sliced(axis, begin, 1), Before());
    copy(tensor.Sliced(axis, end - 1, 1), After());
  }

  // Each copy repeats whole periods of what is filled already, so a wide border takes few copies.
  void Continue(bool mirrored) {
    const int64_t shared = mirrored ? 1 : 0, period = end - begin - shared;
    const auto reach = [&] { return (end - begin - shared) / period * period; };
    while (end < tensor.dim(axis)) {
      const int64_t count = std::min(reach(), tensor.dim(axis) - end);
      copy(mirrored ? tensor.Sliced(axis, end - 2, count, -1) : tensor.Sliced(axis, end - reach(), count),
           tensor.Sliced(axis, end, count));
      end += count;
    }
    while (begin > 0) {
      const int64_t count = std::min(reach(), begin);
      copy(mirrored ? tensor.Sliced(axis, begin + count, count, -1)
                    : tensor.Sliced(axis, begin + reach() - count, count),
           tensor.Sliced(axis, begin - count, count));
      begin -= count;
    }
  }
};

}  // namespace

PadMode PadModeOf(const Attributes& attributes) {
  return attributes.Choice<PadMode>("mode", "constant", {"constant", "reflect", "edge", "wrap"});
}

Shape PadShifts(int64_t rank, const Tensor& pads, const Tensor& axes) {
  const std::vector<int64_t> amounts = ToIntegers(pads);
  const Shape named = axes ? NormalizeAxes(ToIntegers(axes), rank) : Shape();
  Shape shifts(rank, 0);
  for (size_t i = 0; i < amounts.size() / 2; ++i) shifts[axes ? named[i] : i] = amounts[i];
  return shifts;
}

void PadInto(TensorCopier copy, const Tensor& x, Quoted name, const Shape& shifts, PadMode mode, const Tensor& value,
             const Tensor& y) {
  Tensor kept = x;
  const Shape order = MemoryOrder(x);
  Shape begins;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    const int64_t begin = std::clamp<int64_t>(shifts[axis], 0, y.dim(axis));
    const int64_t end = std::clamp(shifts[axis] + kept.dim(axis), begin, y.dim(axis));
    kept = kept.Sliced(axis, begin - shifts[axis], end - begin);
    begins.push_back(begin);
  }
  Require(kept.size() > 0 || mode == PadMode::kConstant, "no element of {} is left to pad with", name);

  const auto middle = [&](const Shape& sizes) {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < y.rank(); ++axis)
      offset += sizes[axis] < y.dim(axis) ? begins[axis] * y.stride(axis) : 0;
    return y.Strided(sizes, y.strides(), offset);
  };
  Shape filled = kept.shape();
  copy(kept, middle(filled));
  // From the innermost axis out, so that the borders with short runs are the smallest.
  for (size_t place = order.size(); place-- > 0;) {
    const int64_t axis = order[place], size = std::exchange(filled[axis], y.dim(axis));
    if (size == y.dim(axis)) continue;
    Borders borders{copy, middle(filled), axis, begins[axis], begins[axis] + size};
    if (mode == PadMode::kConstant) {
      borders.Fill(value);
    } else if (mode == PadMode::kEdge || size == 1) {
      borders.RepeatEdges();
    } else {
      borders.Continue(mode == PadMode::kReflect);
    }
  }
}

}  // namespace ortolan
