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

cudaError_t Launch(const RangeProblem& problem, cudaStream_t stream) {
  return ForNumbers(problem.type,
                    [&]<class T>(T) { return Start(Range<T>, GridForItems(problem.count), problem, stream); });
}

}  // namespace ortolan::cuda
