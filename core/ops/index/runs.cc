#include "ops/index/runs.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>

#include "ops/common/tensors.h"
#include "ops/shape/elements.h"

namespace ortolan {
namespace {

using Offsets = std::span<const int64_t>;

// Calls the body with the offsets of the runs of `list`, in blocks that fit the L1 cache. Each group goes to one
// thread.
void ForEachBlock(const Context& context, const Tensor& list, const Runs& runs, int64_t group,
                  FunctionRef<void(int64_t first, Offsets offsets)> body) {
  constexpr int64_t kBlock = 512;
  if (list.size() == 0) return;
  const int64_t count = list.size() / runs.length;
  if (group == 0) group = count;
  const double cycles = 3 + static_cast<double>(runs.length * SizeOf(list.type())) / 8;
  context.ParallelFor(count / group, cycles * static_cast<double>(group), [&](Chunk chunk) {
    int64_t block[kBlock];
    for (int64_t first = chunk.begin * group; first < chunk.end * group; first += kBlock) {
      if (group > kBlock) context.CheckStop();
      const std::span offsets(block, std::min(kBlock, chunk.end * group - first));
      runs.locate(first, offsets);
      body(first, offsets);
    }
  });
}

// If a run is small enough for one move instruction, calls body.operator()<kBytes>() and returns true.
template <class Body>
bool DispatchShortRun(DataType type, int64_t length, Body body) {
  switch (type == DataType::kString ? 0 : length * SizeOf(type)) {
    case 1: body.template operator()<1>(); return true;
    case 2: body.template operator()<2>(); return true;
    case 4: body.template operator()<4>(); return true;
    case 8: body.template operator()<8>(); return true;
    case 16: body.template operator()<16>(); return true;
    default: return false;
  }
}

void Overwrite(const Context& context, const Tensor& list, const Runs& runs, Tensor& target) {
  ForEachBlock(context, list, runs, runs.group, [&](int64_t first, Offsets offsets) {
    const bool moved = DispatchShortRun(list.type(), runs.length, [&]<int64_t kBytes> {
      const auto size = static_cast<int64_t>(SizeOf(list.type()));
      const std::byte* from = list.raw() + first * kBytes;
      std::byte* const to = target.raw();
      for (const int64_t offset : offsets) std::memcpy(to + offset * size, std::exchange(from, from + kBytes), kBytes);
    });
    if (moved) return;
    for (const int64_t offset : offsets)
      CopyElements(context, list, first++ * runs.length, target, offset, runs.length);
  });
}

template <class T>
struct Complex {
  T real, imaginary;

  Complex operator+(Complex b) const { return {real + b.real, imaginary + b.imaginary}; }
  Complex operator*(Complex b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
};

template <class T, class Combine>
void Merge(const Context& context, const Tensor& list, const Runs& runs, Tensor& target, Combine combine) {
  ForEachBlock(context, list, runs, runs.group, [&](int64_t first, Offsets offsets) {
    const int64_t length = runs.length;
    const T* from = reinterpret_cast<const T*>(list.raw()) + first * length;
    T* const to = reinterpret_cast<T*>(target.raw());
    if (length == 1) {
      for (const int64_t offset : offsets) to[offset] = combine(to[offset], *from++);
      return;
    }
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < length; ++i) to[offset + i] = combine(to[offset + i], *from++);
    }
  });
}

template <class T>
void Accumulate(const Context& context, const Tensor& list, const Runs& runs, ScatterReduction reduction,
                Tensor& target) {
  if (reduction == ScatterReduction::kAdd) return Merge<T>(context, list, runs, target, [](T a, T b) { return a + b; });
  Merge<T>(context, list, runs, target, [](T a, T b) { return a * b; });
}

// NaN wins, as in NumPy.
template <class T>
void KeepExtremes(const Context& context, const Tensor& list, const Runs& runs, ScatterReduction reduction,
                  Tensor& target) {
  Merge<T>(context, list, runs, target, [larger = reduction == ScatterReduction::kMax](T a, T b) {
    return (larger ? b > a : b < a) || b != b ? b : a;
  });
}

template <class T>
void Average(const Context& context, const Tensor& list, const Runs& runs, Tensor& target) {
  struct Total {
    std::conditional_t<std::is_integral_v<T>, __int128, long double> sum;  // Wide enough not to overflow.
    int64_t count;
  };
  const Scratch<Total> scratch(context, target.size());
  Total* const totals = scratch.data();
  T* const values = target.data<T>();
  context.ParallelFor(target.size(), 5, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) totals[i] = {values[i], 1};
  });
  ForEachBlock(context, list, runs, runs.group, [&](int64_t first, Offsets offsets) {
    const T* from = list.data<T>() + first * runs.length;
    for (const int64_t offset : offsets) {
      for (Total& total : std::span(totals + offset, runs.length)) total = {total.sum + *from++, total.count + 1};
    }
  });
  context.ParallelFor(target.size(), 30, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      auto [sum, count] = totals[i];
      if (std::is_integral_v<T> && sum < 0) sum -= count - 1;  // Rounds down, not towards 0.
      values[i] = static_cast<T>(sum / count);
    }
  });
}

// The type that a reduction computes in.
DataType WorkingType(DataType type, ScatterReduction reduction) {
  using enum DataType;
  const bool mean = reduction == ScatterReduction::kMean;
  const bool complex = type == kComplex64 || type == kComplex128;
  if (complex && (reduction == ScatterReduction::kAdd || reduction == ScatterReduction::kMultiply)) return type;
  Require(IsNumber(type) || (type == kBool && !mean), "this reduction is not defined for {}", type);
  if (IsFloat(type)) return mean || type == kFloat64 ? kFloat64 : kFloat32;
  return type == kUint64 ? kUint64 : kInt64;
}

void Reduce(const Context& context, const Tensor& list, const Runs& runs, ScatterReduction reduction, Tensor& target) {
  if (reduction == ScatterReduction::kMean) {
    return Dispatch<double, int64_t, uint64_t>(list.type(), [&]<class T> { Average<T>(context, list, runs, target); });
  }
  if (reduction == ScatterReduction::kMax || reduction == ScatterReduction::kMin) {
    return Dispatch<float, double, int64_t, uint64_t>(
        list.type(), [&]<class T> { KeepExtremes<T>(context, list, runs, reduction, target); });
  }
  switch (list.type()) {
    case DataType::kFloat32: return Accumulate<float>(context, list, runs, reduction, target);
    case DataType::kFloat64: return Accumulate<double>(context, list, runs, reduction, target);
    case DataType::kComplex64: return Accumulate<Complex<float>>(context, list, runs, reduction, target);
    case DataType::kComplex128: return Accumulate<Complex<double>>(context, list, runs, reduction, target);
    default: return Accumulate<uint64_t>(context, list, runs, reduction, target);  // Wraps around for either sign.
  }
}

}  // namespace

void GatherRuns(const Context& context, const Tensor& source, const Runs& runs, Tensor list) {
  ForEachBlock(context, list, runs, 1, [&](int64_t first, Offsets offsets) {
    const bool moved = DispatchShortRun(list.type(), runs.length, [&]<int64_t kBytes> {
      const auto size = static_cast<int64_t>(SizeOf(list.type()));
      const std::byte* const from = source.raw();
      std::byte* to = list.raw() + first * kBytes;
      for (const int64_t offset : offsets) std::memcpy(std::exchange(to, to + kBytes), from + offset * size, kBytes);
    });
    if (moved) return;
    for (const int64_t offset : offsets)
      CopyElements(context, source, offset, list, first++ * runs.length, runs.length);
  });
}

void GatherSlices(const Context& context, const Tensor& source, int64_t axis, std::span<const int64_t> positions,
                  Tensor result) {
  const int64_t length = source.SizeOfAxes(axis + 1, source.rank());
  const auto locate = [length, positions, size = source.dim(axis)](int64_t first, std::span<int64_t> offsets) {
    const int64_t count = std::ssize(positions), stride = length, outer_stride = size * length;
    int64_t base = first / count * outer_stride, next = first % count;
    for (int64_t& offset : offsets) {
      offset = base + positions[next] * stride;
      if (++next < count) continue;
      next = 0;
      base += outer_stride;
    }
  };
  GatherRuns(context, source, {length, locate}, std::move(result));
}

void ScatterRuns(const Context& context, const Tensor& list, const Runs& runs, ScatterReduction reduction,
                 Tensor target) {
  if (reduction == ScatterReduction::kNone) return Overwrite(context, list, runs, target);
  const DataType type = WorkingType(target.type(), reduction);
  Tensor wide = Converted(context, target, type);
  Reduce(context, Converted(context, list, type), runs, reduction, wide);
  if (type != target.type()) ConvertInto(context, wide, target);
}

}  // namespace ortolan
