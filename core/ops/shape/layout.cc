#include "ops/shape/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "kernels/elementwise/copy_kernels.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// The absolute stride of an axis, or 0 if its size or stride says nothing about the layout.
int64_t StrideOf(const Tensor& tensor, int64_t axis) {
  return tensor.shape()[axis] > 1 ? std::abs(tensor.strides()[axis]) : 0;
}

bool LiesInOrder(const Tensor& tensor, const Shape& order) {
  int64_t outer = INT64_MAX;
  for (const int64_t axis : order) {
    const int64_t pace = StrideOf(tensor, axis);
    if (pace > outer) return tensor.size() == 0;
    if (pace != 0) outer = pace;
  }
  return true;
}

Shape RowMajor(int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// The whole of a concatenation lies as rows, each of which has a run from every part. This gives the distance between a
// part's runs, if it lies in the same way.
std::optional<int64_t> StrideOfRuns(const Tensor& part, const Tensor& whole, int64_t row) {
  std::optional<int64_t> stride = whole.size() == row ? std::optional<int64_t>(0) : std::nullopt;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (whole.shape()[axis] > 1 && whole.strides()[axis] == row) stride = part.strides()[axis];
  }
  for (int64_t axis = 0; stride && axis < whole.rank(); ++axis) {
    const int64_t wanted = whole.strides()[axis];
    if (part.shape()[axis] > 1 && part.strides()[axis] != (wanted < row ? wanted : wanted / row * *stride)) return {};
  }
  return stride;
}

}  // namespace

Shape MemoryOrder(const Tensor& tensor) {
  Shape order = RowMajor(tensor.rank());
  if (tensor.dense()) return order;
  for (int64_t& outer : order) {
    if (StrideOf(tensor, outer) == 0) continue;
    for (int64_t* inner = &outer + 1; inner != order.end(); ++inner) {
      if (StrideOf(tensor, *inner) > StrideOf(tensor, outer)) std::swap(outer, *inner);
    }
  }
  return order;
}

Shape SharedOrder(std::span<const Tensor* const> tensors) {
  const Tensor* leader = tensors.front();
  for (const Tensor* tensor : tensors) {
    if (!tensor->dense() && (leader->dense() || tensor->size() > leader->size())) leader = tensor;
  }
  Shape order = MemoryOrder(*leader);
  const auto follows = [&](const Tensor* tensor) { return LiesInOrder(*tensor, order); };
  return std::all_of(tensors.begin(), tensors.end(), follows) ? order : RowMajor(leader->rank());
}

void Concatenate(const Context& context, std::span<const Tensor* const> parts, int64_t axis, const Tensor& whole) {
  // Copying one part after another would bring each cache line of short rows in from memory several times. So the parts
  // that lie as the whole does are copied together, in blocks of rows that stay in the level 1 cache.
  constexpr int64_t kBlockBytes = 16 << 10;
  struct Runs {
    const std::byte* first;
    int64_t stride, offset, length;
  };
  const auto bytes = static_cast<int64_t>(SizeOf(whole.type()));
  axis = NormalizeAxis(axis, whole.rank());
  const int64_t step = whole.strides()[axis], row = step * whole.shape()[axis];
  const bool in_blocks = whole.type() != DataType::kString && whole.size() > 0 && whole.dim(axis) > 1 &&
                         row * bytes <= kBlockBytes && (whole.dense() || whole.DenseOrder());
  SmallVector<Runs, 16> together;
  int64_t start = 0;
  for (const Tensor* part : parts) {
    context.CheckStop();
    const int64_t size = part->dim(axis);
    if (size == 0) continue;
    if (const std::optional<int64_t> stride = in_blocks ? StrideOfRuns(*part, whole, row) : std::nullopt) {
      together.push_back({part->raw(), *stride * bytes, start * step * bytes, size * step});
    } else {
      Copy(context, *part, whole.Sliced(axis, start, size));
    }
    start += size;
  }
  if (together.empty()) return;

  const auto copy = Kernels<CopyKernels>().copy;
  const int64_t row_bytes = row * bytes, rows_at_once = kBlockBytes / row_bytes;
  std::byte* const to = Tensor(whole).raw();
  context.ParallelFor(whole.size() / row, static_cast<double>(2 * together.size() + row_bytes / 16), [&](Chunk chunk) {
    for (int64_t first = chunk.begin; first < chunk.end; first += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, chunk.end - first);
      for (const Runs& runs : together) {
        copy({bytes, {rows, runs.stride, row_bytes}, {runs.length, bytes, bytes}}, runs.first + first * runs.stride,
             to + first * row_bytes + runs.offset);
      }
    }
  });
}

Tensor Selected(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape(), strides = tensor.strides();
  shape.erase(&shape[axis]);
  strides.erase(&strides[axis]);
  return tensor.Strided(std::move(shape), std::move(strides), index * tensor.strides()[axis]);
}

Tensor WithNewAxis(const Tensor& tensor, int64_t axis) {
  Shape shape = tensor.shape();
  shape.insert(shape.begin() + NormalizeAxis(axis, tensor.rank() + 1), 1);
  return tensor.ViewAs(std::move(shape));
}

}  // namespace ortolan
