#include "providers/cuda/kernels/common.cuh"
#include "providers/cuda/kernels/rows.h"

namespace ortolan::cuda {
namespace {

// The share of a block's row that one thread takes. Each pass reads it again, and finds it in the cache.
template <class T, int kCount>
struct Row {
  const T* x;
  T* y;
  int64_t length;

  __device__ Row(const Rows& rows, int64_t row)
      : x(static_cast<const T*>(rows.x) + row * rows.length),
        y(static_cast<T*>(rows.y) + row * rows.length),
        length(rows.length) {}

  template <class Term, class Combine>
  __device__ float Fold(float result, Term term, Combine combine) const {
    for (int64_t first = threadIdx.x * kCount; first < length; first += blockDim.x * kCount) {
      const Pack<T, kCount> pack = Load<kCount>(x + first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) result = combine(result, term(static_cast<float>(pack.at[i])));
    }
    return AcrossBlock(result, combine);
  }

  template <class Function>
  __device__ void Write(Function function) const {
    for (int64_t first = threadIdx.x * kCount; first < length; first += blockDim.x * kCount) {
      Pack<T, kCount> pack = Load<kCount>(x + first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) pack.at[i] = static_cast<T>(function(static_cast<float>(pack.at[i]), first + i));
      Store(y + first, pack);
    }
  }
};

template <class T, int kCount>
__global__ void Softmax(const SoftmaxProblem problem) {
  for (int64_t number = blockIdx.x; number < problem.rows.count; number += gridDim.x) {
    const Row<T, kCount> row(problem.rows, number);
    const float most = row.Fold(-INFINITY, [](float x) { return x; }, Highest());
    const float sum = row.Fold(0, [=](float x) { return expf(x - most); }, Plus());
    if (problem.logarithm) {
      row.Write([=, shift = logf(sum)](float x, int64_t) { return x - most - shift; });
    } else {
      row.Write([=, factor = 1 / sum](float x, int64_t) { return expf(x - most) * factor; });
    }
  }
}

template <class T, int kCount>
__global__ void Normalize(const NormProblem problem) {
  const T *const scale = static_cast<const T*>(problem.scale), *const bias = static_cast<const T*>(problem.bias);
  const auto length = static_cast<float>(problem.rows.length);
  for (int64_t number = blockIdx.x; number < problem.rows.count; number += gridDim.x) {
    const Row<T, kCount> row(problem.rows, number);
    const float mean = problem.centered ? row.Fold(0, [](float x) { return x; }, Plus()) / length : 0;
    const float variance = row.Fold(0, [=](float x) { return (x - mean) * (x - mean); }, Plus()) / length;
    row.Write([=, factor = 1 / sqrtf(variance + problem.epsilon)](float x, int64_t column) {
      const float scaled = (x - mean) * factor * static_cast<float>(scale[column]);
      return bias != nullptr ? scaled + static_cast<float>(bias[column]) : scaled;
    });
  }
}

template <class T, class Problem>
cudaError_t StartRows(void (*packed)(Problem), void (*single)(Problem), const Problem& problem, cudaStream_t stream) {
  const Rows& rows = problem.rows;
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(rows.x) | reinterpret_cast<uintptr_t>(rows.y);
  const bool packs = rows.length % kPack == 0 && addresses % sizeof(Pack<T, kPack>) == 0;
  return Start(packs ? packed : single, GridForRows(rows.count, rows.length / (packs ? kPack : 1)), problem, stream);
}

// Neighbouring threads take neighbouring lines, so that reads coalesce, and the rest of a block divides their length.
struct Reduction {
  ReduceProblem problem;
  int width;
};

template <class T>
__device__ T Combine(ReduceProblem::Kind kind, T a, T b) {
  return kind == ReduceProblem::kMax ? Larger(a, b) : kind == ReduceProblem::kMin ? Smaller(a, b) : Sum(a, b);
}

template <class T>
__device__ T Neutral(ReduceProblem::Kind kind) {
  if (kind != ReduceProblem::kMax && kind != ReduceProblem::kMin) return 0;
  if constexpr (std::is_integral_v<T>) {
    const auto highest = static_cast<T>(~Wrapping<T>{} >> 1);
    return kind == ReduceProblem::kMin ? highest : -highest - 1;
  } else {
    return kind == ReduceProblem::kMin ? INFINITY : -INFINITY;
  }
}

template <class T>
__global__ void Reduce(const Reduction reduction) {
  // The mean of int32 must not overflow on the way.
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  const Lines& lines = reduction.problem.lines;
  const ReduceProblem::Kind kind = reduction.problem.kind;
  const int width = reduction.width, slices = blockDim.x / width, slice = threadIdx.x / width;
  const int64_t bundles = Tiles(lines.inner, width);
  Total* const totals = Shared<Total>();
  for (int64_t bundle = blockIdx.x; bundle < lines.outer * bundles; bundle += gridDim.x) {
    const int64_t outer = bundle / bundles, inner = bundle % bundles * width + threadIdx.x % width;
    Total total = Neutral<Wide<T>>(kind);
    for (int64_t i = slice; i < lines.length && inner < lines.inner; i += slices) {
      auto x = static_cast<Total>(static_cast<const T*>(lines.x)[(outer * lines.length + i) * lines.inner + inner]);
      if constexpr (!std::is_integral_v<T>) x = kind == ReduceProblem::kL2 ? x * x : x;
      total = Combine(kind, total, x);
    }
    totals[threadIdx.x] = total;
    for (int half = slices / 2; half > 0; half /= 2) {
      __syncthreads();
      if (slice < half) totals[threadIdx.x] = total = Combine(kind, total, totals[threadIdx.x + half * width]);
    }
    if (kind == ReduceProblem::kMean) total /= static_cast<Total>(Larger<int64_t>(lines.length, 1));
    if constexpr (!std::is_integral_v<T>) total = kind == ReduceProblem::kL2 ? sqrtf(total) : total;
    if (slice == 0 && inner < lines.inner)
      static_cast<T*>(lines.y)[outer * lines.inner + inner] = static_cast<T>(total);
    __syncthreads();
  }
}

// Each thread sums a stretch of a line, and then goes over it again from the sum of the stretches before.
template <class T>
__global__ void CumulativeSum(const CumulativeSumProblem problem) {
  const Lines& lines = problem.lines;
  const int64_t stretch = Tiles(lines.length, blockDim.x), begin = threadIdx.x * stretch;
  const int64_t end = Smaller(begin + stretch, lines.length);
  Wide<T>* const sums = Shared<Wide<T>>();
  for (int64_t line = blockIdx.x; line < lines.outer * lines.inner; line += gridDim.x) {
    const auto place = [&](int64_t i) {
      const int64_t along = problem.reverse ? lines.length - 1 - i : i;
      return (line / lines.inner * lines.length + along) * lines.inner + line % lines.inner;
    };
    const auto element = [&](int64_t i) { return static_cast<Wide<T>>(static_cast<const T*>(lines.x)[place(i)]); };
    Wide<T> sum = 0;
    for (int64_t i = begin; i < end; ++i) sum = Sum(sum, element(i));
    sums[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) sum = Sum(sum, sums[earlier]);
    for (int64_t i = begin; i < end; ++i) {
      const Wide<T> next = Sum(sum, element(i));
      static_cast<T*>(lines.y)[place(i)] = static_cast<T>(problem.exclusive ? sum : next);
      sum = next;
    }
    __syncthreads();
  }
}

}  // namespace

cudaError_t Launch(const SoftmaxProblem& problem, cudaStream_t stream) {
  return ForFloats(problem.rows.type,
                   [&]<class T>(T) { return StartRows<T>(Softmax<T, kPack>, Softmax<T, 1>, problem, stream); });
}

cudaError_t Launch(const NormProblem& problem, cudaStream_t stream) {
  return ForFloats(problem.rows.type,
                   [&]<class T>(T) { return StartRows<T>(Normalize<T, kPack>, Normalize<T, 1>, problem, stream); });
}

cudaError_t Launch(const ReduceProblem& problem, cudaStream_t stream) {
  const Lines& lines = problem.lines;
  const int width = PowerOfTwo(lines.inner, kWarp), threads = width * PowerOfTwo(lines.length, kMostThreads / width);
  const Grid grid = {Smaller(lines.outer * Tiles(lines.inner, width), kMostLoopingBlocks), threads,
                     threads * sizeof(int64_t)};
  return ForNumbers(lines.type, [&]<class T>(T) { return Start(Reduce<T>, grid, Reduction{problem, width}, stream); });
}

cudaError_t Launch(const CumulativeSumProblem& problem, cudaStream_t stream) {
  const Lines& lines = problem.lines;
  const int threads = PowerOfTwo(lines.length / 8, kMostThreads);
  const Grid grid = {Smaller(lines.outer * lines.inner, kMostLoopingBlocks), threads, threads * sizeof(int64_t)};
  return ForNumbers(lines.type, [&]<class T>(T) { return Start(CumulativeSum<T>, grid, problem, stream); });
}

}  // namespace ortolan::cuda
