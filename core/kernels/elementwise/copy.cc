#include "kernels/elementwise/copy.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/small_vector.h"
#include "kernels/elementwise/copy_kernels.h"

namespace ortolan {
namespace {

// A block that is read and written fills two thirds of the smallest level 1 cache.
constexpr int64_t kBlockBytes = 16 << 10;
// A transposed block uses whole cache lines on both sides, whatever the element size.
constexpr int64_t kTransposedSide = 64;
constexpr int64_t kWidestElement = 16;

// Innermost first.
using Axes = SmallVector<CopyAxis, 8>;

// Sorts the axes into the destination's order, and merges those that are contiguous on both sides.
Axes FewestAxes(const CopyProblem& problem) {
  const auto size = static_cast<int64_t>(problem.element_size);
  Axes axes;
  for (size_t i = problem.shape.size(); i-- > 0;) {
    if (problem.shape[i] == 1) continue;
    axes.push_back({problem.shape[i], problem.source_strides[i] * size, problem.destination_strides[i] * size});
    for (CopyAxis* axis = &axes.back(); axis > axes.begin(); --axis) {
      if (axis[-1].destination_stride <= axis->destination_stride) break;
      std::swap(axis[-1], *axis);
    }
  }
  if (axes.empty()) return {{1, size, size}};
  CopyAxis* inner = axes.begin();
  for (const CopyAxis* axis = inner + 1; axis < axes.end(); ++axis) {
    if (axis->source_stride == inner->source_stride * inner->size &&
        axis->destination_stride == inner->destination_stride * inner->size) {
      inner->size *= axis->size;
    } else {
      *++inner = *axis;
    }
  }
  axes.resize(inner + 1 - axes.begin());
  return axes;
}

bool IsDense(const CopyAxis& axis, int64_t element_size) {
  return axis.source_stride == element_size && axis.destination_stride == element_size;
}

CopyAxis Take(Axes& axes, CopyAxis* axis) {
  if (axis == axes.end()) return {};
  const CopyAxis taken = *axis;
  axes.erase(axis);
  return taken;
}

bool Transposes(const CopyAxis& rows, const CopyAxis& columns) {
  return rows.source_stride != 0 && std::abs(rows.source_stride) < std::abs(columns.source_stride);
}

// Removes two axes for the kernel: the one along which the destination is densest, and the source's densest if that is
// another.
CopyPlane TakePlane(Axes& axes, int64_t element_size) {
  CopyAxis columns = Take(axes, axes.begin());
  const int64_t run = columns.size * element_size;
  if (IsDense(columns, element_size) && run <= kWidestElement && std::has_single_bit<uint64_t>(run)) {
    element_size = run;
    columns = Take(axes, axes.begin());
  }
  CopyAxis* rows = axes.begin();
  for (CopyAxis& axis : axes) {
    if (Transposes(axis, columns) && (!Transposes(*rows, columns) || Transposes(axis, *rows))) rows = &axis;
  }
  return {element_size, Take(axes, rows), columns};
}

CopyPlane Block(CopyPlane plane) {
  const int64_t elements = kBlockBytes / plane.element_size;
  const int64_t least_rows = Transposes(plane.rows, plane.columns) ? std::min(plane.rows.size, kTransposedSide) : 1;
  plane.columns.size = std::min(plane.columns.size, std::max(kTransposedSide, elements / least_rows));
  plane.rows.size = std::min(plane.rows.size, std::max(least_rows, elements / plane.columns.size));
  return plane;
}

CopyAxis AxisOfBlocks(const CopyAxis& whole, int64_t block) {
  return {CeilDivide(whole.size, block), whole.source_stride * block, whole.destination_stride * block};
}

// A copy that is worth dividing goes beyond a core's own caches, at some 8 bytes in a cycle.
double Cycles(const CopyPlane& plane) {
  const double per_element = static_cast<double>(plane.element_size) / 8;
  return 30 + static_cast<double>(plane.rows.size) * (2 + static_cast<double>(plane.columns.size) * per_element);
}

// Counts through the positions of several axes, as an odometer does.
struct Position {
  Position(const Axes& all_axes, int64_t number) : axes(all_axes) {
    for (const CopyAxis& axis : axes) {
      indices.push_back(number % axis.size);
      number /= axis.size;
      Move(axis, indices.back());
    }
  }

  void Advance() {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (++indices[i] < axes[i].size) return Move(axes[i], 1);
      Move(axes[i], 1 - std::exchange(indices[i], 0));
    }
  }

  void Move(const CopyAxis& axis, int64_t steps) {
    source += steps * axis.source_stride;
    destination += steps * axis.destination_stride;
  }

  const Axes& axes;
  SmallVector<int64_t, 8> indices;
  int64_t source = 0, destination = 0;
};

}  // namespace

void CopyStrided(const Context& context, const CopyProblem& problem, Isa isa) {
  if (std::ranges::find(problem.shape, 0) != problem.shape.end()) return;
  const auto* source = static_cast<const std::byte*>(problem.source);
  auto* destination = static_cast<std::byte*>(problem.destination);
  const auto copy = Kernels<CopyKernels>(isa).copy;

  Axes axes = FewestAxes(problem);
  const CopyPlane plane = TakePlane(axes, static_cast<int64_t>(problem.element_size));
  if (axes.empty() && plane.rows.size * plane.columns.size * plane.element_size <= kBlockBytes) {
    return copy(plane, source, destination);
  }

  const CopyPlane block = Block(plane);
  axes.insert(axes.begin(), AxisOfBlocks(plane.rows, block.rows.size));
  axes.insert(axes.begin(), AxisOfBlocks(plane.columns, block.columns.size));
  int64_t blocks = 1;
  for (const CopyAxis& axis : axes) blocks *= axis.size;
  context.ParallelFor(blocks, Cycles(block), [&](Chunk chunk) {
    Position at(axes, chunk.begin);
    CopyPlane part = block;
    for (int64_t left = chunk.size(); left > 0; --left, at.Advance()) {
      part.columns.size = std::min(block.columns.size, plane.columns.size - at.indices[0] * block.columns.size);
      part.rows.size = std::min(block.rows.size, plane.rows.size - at.indices[1] * block.rows.size);
      copy(part, source + at.source, destination + at.destination);
    }
  });
}

}  // namespace ortolan
