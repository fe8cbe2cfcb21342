#include "providers/cpu/ops/element_reader.h"

#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "ops/common/tensors.h"

namespace ortolan {

ElementReader::ElementReader(const Context& context, const Tensor& tensor, const Shape& shape,
                             std::span<const int64_t> order) {
  constexpr int64_t kShortRun = 16, kLongestPeriod = 4 * kTile;
  const auto spread = [&](const Tensor& own) { return own.BroadcastTo(shape).Permuted(order); };
  Adopt(spread(tensor));
  if (axes_.size() == 1 && axes_[0].stride == 1) return;
  if (tensor.type() != DataType::kFloat32) Adopt(spread(Converted(context, tensor, DataType::kFloat32)));

  // Scalars, and values for each channel or column, repeat along the outermost axis.
  const int64_t period = tensor_.size() / axes_.back().size;
  if (axes_.back().stride == 0 && period <= kLongestPeriod) {
    Tensor pattern(DataType::kFloat32, {std::min(tensor_.size(), period + kTile)}, context.memory());
    Gather(0, pattern.size(), pattern.data<float>());
    tensor_ = std::move(pattern);
    period_ = period;
  } else if (axes_[0].size < kShortRun || (axes_[0].stride != 0 && axes_[0].stride != 1)) {
    Adopt(Dense(context, tensor_));
  }
}

void ElementReader::Adopt(Tensor view) {
  tensor_ = std::move(view);
  axes_.clear();
  for (int64_t place = tensor_.rank(); place-- > 0;) {
    const Axis axis = {tensor_.shape()[place], tensor_.strides()[place]};
    if (axis.size == 1) continue;
    if (!axes_.empty() && axis.stride == axes_.back().stride * axes_.back().size) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1});
}

const float* ElementReader::Read(int64_t first, int64_t count, float* buffer) const {
  if (tensor_.type() == DataType::kBool) {
    ConvertRun(DataType::kBool, tensor_.raw() + first, DataType::kFloat32, buffer, count);
    return buffer;
  }
  if (period_ > 0) return tensor_.data<float>() + first % period_;
  if (axes_.size() == 1 && axes_[0].stride == 1) return tensor_.data<float>() + first;
  Gather(first, count, buffer);
  return buffer;
}

void ElementReader::Gather(int64_t first, int64_t count, float* to) const {
  const Axis inner = axes_[0];
  for (int64_t line = first / inner.size, start = first % inner.size; count > 0; ++line, start = 0) {
    const float* from = tensor_.data<float>() + start * inner.stride;
    for (int64_t axis = 1, rest = line; axis < std::ssize(axes_); rest /= axes_[axis++].size) {
      from += rest % axes_[axis].size * axes_[axis].stride;
    }
    const int64_t run = std::min(count, inner.size - start);
    if (inner.stride == 0) {
      std::fill_n(to, run, *from);
    } else if (inner.stride == 1) {
      std::copy_n(from, run, to);
    } else {
      for (int64_t i = 0; i < run; ++i) to[i] = from[i * inner.stride];
    }
    to += run;
    count -= run;
  }
}

}  // namespace ortolan
