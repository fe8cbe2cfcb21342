#include "providers/cuda/kernels/common.cuh"
#include "providers/cuda/kernels/indexing.h"

namespace ortolan::cuda {
namespace {

template <class Word>
__global__ void Gather(const GatherProblem problem) {
  const int64_t words = problem.slice_bytes / static_cast<int64_t>(sizeof(Word));
  for (int64_t item = FirstItem(); item < problem.outer * problem.picks * words; item += ItemStep()) {
    const int64_t outer = item / words / problem.picks, pick = item / words % problem.picks;
    const int64_t* const indices = problem.indices + outer * problem.indices_stride + pick * problem.coordinates;
    int64_t slice = outer;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < GatherProblem::kMostCoordinates; ++axis) {
      if (axis >= problem.coordinates || !inside) break;
      const int64_t size = problem.sizes[axis], index = indices[axis];
      const int64_t position = index < 0 && problem.negative_counts_back ? index + size : index;
      inside = position >= 0 && position < size;
      if (inside) {
        slice = slice * size + position;
      } else {
        Report(problem.bad_index, index, size);
      }
    }
    static_cast<Word*>(problem.y)[item] =
        inside ? static_cast<const Word*>(problem.x)[slice * words + item % words] : Word{};
  }
}

__global__ void FindPlaces(const PlacesProblem problem) {
  for (int64_t item = FirstItem(); item < problem.count; item += ItemStep()) {
    int64_t place = 0, rest = item;
    for (int axis = problem.rank - 1; axis >= 0; --axis) {
      place += rest % problem.own[axis].size * problem.own[axis].stride;
      rest /= problem.own[axis].size;
    }
    for (int axis = 0; axis < problem.coordinates && place >= 0; ++axis) {
      const int64_t size = problem.indexed[axis].size, index = problem.indices[item * problem.coordinates + axis];
      const int64_t position = index < 0 && problem.negative_counts_back ? index + size : index;
      const bool ignored = problem.ignores && index == problem.ignored, inside = position >= 0 && position < size;
      if (!ignored && !inside) Report(problem.bad_index, index, size);
      place = ignored || !inside ? -1 : place + position * problem.indexed[axis].stride;
    }
    problem.places[item] = place;
  }
}

// Binary search: the first of `count` items that fails the test.
template <class Test>
__device__ int64_t PartitionPoint(int64_t count, Test passes) {
  int64_t first = 0;
  while (count > 0) {
    const int64_t half = count / 2;
    const bool passed = passes(first + half);
    first += passed ? half + 1 : 0;
    count = passed ? count - half - 1 : half;
  }
  return first;
}

template <class T>
__device__ T Merged(ScatterProblem::Merge merge, T a, T b) {
  switch (merge) {
    case ScatterProblem::kReplace: break;
    case ScatterProblem::kAdd: return Sum(a, b);
    case ScatterProblem::kMultiply: return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
    case ScatterProblem::kMax: return Larger(a, b);
    case ScatterProblem::kMin: return Smaller(a, b);
  }
  return b;
}

template <class T>
__global__ void Scatter(const ScatterProblem problem) {
  const auto place_of = [&](int64_t rank) { return problem.places[problem.order[rank]]; };
  for (int64_t item = FirstItem(); item < problem.count * problem.length; item += ItemStep()) {
    const int64_t first = item / problem.length, column = item % problem.length, place = place_of(first);
    if (place < 0 || (first > 0 && place_of(first - 1) == place)) continue;
    const auto shares_place = [&](int64_t later) { return place_of(first + later) == place; };
    const int64_t left = problem.count - first,
                  count = left > 1 && shares_place(1) ? PartitionPoint(left, shares_place) : 1;
    T& target = static_cast<T*>(problem.y)[place * problem.length + column];
    auto total = static_cast<Wide<T>>(target);
#pragma unroll 4
    for (int64_t rank = first; rank < first + count; ++rank) {
      const T update = static_cast<const T*>(problem.updates)[problem.order[rank] * problem.length + column];
      total = Merged(problem.merge, total, static_cast<Wide<T>>(update));
    }
    target = static_cast<T>(total);
  }
}

template <class T>
__global__ void MergeLists(const MergeProblem problem) {
  constexpr int64_t kFanIn = MergeProblem::kFanIn;
  const int64_t lists = Tiles(problem.length, problem.span), pitch = Smaller(problem.kept, problem.span);
  const auto size_of = [&](int64_t list) { return Smaller(pitch, problem.length - list * problem.span); };
  for (int64_t item = FirstItem(); item < problem.lines * lists * pitch; item += ItemStep()) {
    const int64_t line = item / pitch / lists, own = item / pitch % lists, merged = own / kFanIn;
    int64_t rank = item % pitch;
    if (rank >= size_of(own)) continue;
    const auto entry = [&](int64_t list, int64_t at) {
      return problem.from != nullptr ? problem.from[(line * lists + list) * pitch + at] : list;
    };
    const auto key_of = [&](int64_t index) {
      return static_cast<Wide<T>>(static_cast<const T*>(problem.keys)[line * problem.length + index]);
    };
    const int64_t index = entry(own, rank);
    const Wide<T> key = key_of(index);
    for (int64_t list = merged * kFanIn; list < Smaller(lists, (merged + 1) * kFanIn) && rank < problem.kept; ++list) {
      if (list == own) continue;
      rank += PartitionPoint(size_of(list), [&](int64_t at) {
        const Wide<T> other = key_of(entry(list, at));
        if (other < key || other > key) return (other > key) == problem.largest_first;
        if ((other != other) != (key != key)) return (other != other) == problem.nan_first;
        return (list > own) == problem.later_first;
      });
    }
    if (rank >= problem.kept) continue;
    problem.to[(line * Tiles(lists, kFanIn) + merged) * Smaller(problem.kept, problem.span * kFanIn) + rank] = index;
  }
}

template <class T>
__global__ void Resample(const ResampleProblem problem) {
  for (int64_t item = FirstItem(); item < problem.outer * problem.outputs * problem.inner; item += ItemStep()) {
    const int64_t line = item / problem.inner, outer = line / problem.outputs, output = line - outer * problem.outputs;
    const T* const x = static_cast<const T*>(problem.x) + (item + (outer * problem.inputs - line) * problem.inner);
    float total = 0;
    for (int64_t tap = output * problem.taps; tap < (output + 1) * problem.taps; ++tap) {
      total += problem.weights[tap] * static_cast<float>(x[problem.indices[tap] * problem.inner]);
    }
    static_cast<T*>(problem.y)[item] = static_cast<T>(total);
  }
}

template <class T>
__global__ void Range(const RangeProblem problem) {
  T* const y = static_cast<T*>(problem.y);
  for (int64_t i = FirstItem(); i < problem.count; i += ItemStep()) {
    if constexpr (std::is_integral_v<T>) {
      y[i] = static_cast<T>(problem.integer_start + static_cast<uint64_t>(i) * problem.integer_delta);
    } else {
      y[i] = static_cast<T>(problem.start + static_cast<double>(i) * problem.delta);
    }
  }
}

}  // namespace

cudaError_t Launch(const GatherProblem& problem, cudaStream_t stream) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(problem.x) | reinterpret_cast<uintptr_t>(problem.y) | problem.slice_bytes;
  const auto start = [&]<class Word>(Word) {
    const int64_t words = problem.slice_bytes / static_cast<int64_t>(sizeof(Word));
    return Start(Gather<Word>, GridForItems(problem.outer * problem.picks * words), problem, stream);
  };
  if (bits % 16 == 0) return start(Pack<uint32_t, 4>{});
  return bits % 4 == 0 ? start(uint32_t{}) : start(uint8_t{});
}

cudaError_t Launch(const PlacesProblem& problem, cudaStream_t stream) {
  return Start(FindPlaces, GridForItems(problem.count), problem, stream);
}

cudaError_t Launch(const ScatterProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForItems(problem.count * problem.length);
  return ForAllTypes(problem.type, [&]<class T>(T) { return Start(Scatter<T>, grid, problem, stream); });
}

cudaError_t Launch(const MergeProblem& problem, cudaStream_t stream) {
  const Grid grid =
      GridForItems(problem.lines * Tiles(problem.length, problem.span) * Smaller(problem.kept, problem.span));
  return ForNumbers(problem.type, [&]<class T>(T) { return Start(MergeLists<T>, grid, problem, stream); });
}

cudaError_t Launch(const ResampleProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForItems(problem.outer * problem.outputs * problem.inner);
  return ForFloats(problem.type, [&]<class T>(T) { return Start(Resample<T>, grid, problem, stream); });
}

cudaError_t Launch(const RangeProblem& problem, cudaStream_t stream) {
  return ForNumbers(problem.type,
                    [&]<class T>(T) { return Start(Range<T>, GridForItems(problem.count), problem, stream); });
}

}  // namespace ortolan::cuda
