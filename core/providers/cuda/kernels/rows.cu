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
    const float factor = 1 / sqrtf(variance + problem.epsilon);
    if (threadIdx.x == 0 && problem.means != nullptr) problem.means[number] = mean;
    if (threadIdx.x == 0 && problem.inverse_deviations != nullptr) problem.inverse_deviations[number] = factor;
    row.Write([=](float x, int64_t column) {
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
__device__ T Combine(ReduceProblem::Fold fold, T a, T b) {
  return fold == ReduceProblem::kMax ? Larger(a, b) : fold == ReduceProblem::kMin ? Smaller(a, b) : Sum(a, b);
}

template <class T>
__device__ T Neutral(ReduceProblem::Fold fold) {
  if (fold == ReduceProblem::kSum) return 0;
  if constexpr (std::is_integral_v<T>) {
    const auto highest = static_cast<T>(~Wrapping<T>{} >> 1);
    return fold == ReduceProblem::kMin ? highest : -highest - 1;
  } else {
    return fold == ReduceProblem::kMin ? INFINITY : -INFINITY;
  }
}

template <class T>
__global__ void Reduce(const Reduction reduction) {
  // The mean of int32 must not overflow on the way.
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  const ReduceProblem& problem = reduction.problem;
  const Lines& lines = problem.lines;
  const int width = reduction.width, slices = blockDim.x / width, slice = threadIdx.x / width;
  const int64_t bundles = Tiles(lines.inner, width), stretch = Tiles(lines.length, problem.parts);
  Total* const totals = Shared<Total>();
  for (int64_t bundle = blockIdx.x; bundle < lines.outer * problem.parts * bundles; bundle += gridDim.x) {
    const int64_t part = bundle / bundles, outer = part / problem.parts, begin = part % problem.parts * stretch;
    const int64_t inner = bundle % bundles * width + threadIdx.x % width;
    Total total = Neutral<Wide<T>>(problem.fold);
    if (inner < lines.inner) {
      const float center = problem.centers != nullptr ? problem.centers[outer * lines.inner + inner] : 0;
      const T* const line = static_cast<const T*>(lines.x) + outer * lines.length * lines.inner + inner;
      const int64_t end = Smaller(begin + stretch, lines.length);
#pragma unroll 4
      for (int64_t i = begin + slice; i < end; i += slices) {
        auto x = static_cast<Total>(line[i * lines.inner]);
        if constexpr (!std::is_integral_v<T>) x = problem.squares ? (x - center) * (x - center) : x;
        total = Combine(problem.fold, total, x);
      }
    }
    totals[threadIdx.x] = total;
    for (int half = slices / 2; half > 0; half /= 2) {
      __syncthreads();
      if (slice < half) totals[threadIdx.x] = total = Combine(problem.fold, total, totals[threadIdx.x + half * width]);
    }
    if (slice == 0 && inner < lines.inner) {
      total /= static_cast<Total>(problem.divisor);
      if constexpr (!std::is_integral_v<T>) total = problem.root ? sqrtf(total) : total;
      if (problem.wide) {
        static_cast<Total*>(lines.y)[part * lines.inner + inner] = total;
      } else {
        static_cast<T*>(lines.y)[part * lines.inner + inner] = static_cast<T>(total);
      }
    }
    __syncthreads();
  }
}

// Index is as narrow as the size allows, since most of the work is its divisions.
template <class T, class Index>
__global__ void NormalizeChannels(const ChannelNormProblem problem) {
  const auto after = static_cast<Index>(problem.after), channels = static_cast<Index>(problem.channels);
  const int64_t items = problem.images * problem.before * problem.channels * problem.after;
  for (int64_t item = FirstItem(); item < items; item += ItemStep()) {
    const Index run = static_cast<Index>(item) / after, channel = run % channels;
    const Index image = run / channels / static_cast<Index>(problem.before);
    const int64_t group = image * problem.image_stride + channel / static_cast<Index>(problem.channels_per_group);
    const Index parameter = channel / static_cast<Index>(problem.channels_per_scale);
    const float apart = static_cast<float>(static_cast<const T*>(problem.x)[item]) - problem.means[group];
    const float factor = problem.scales[parameter] / sqrtf(problem.variances[group] + problem.epsilon);
    static_cast<T*>(problem.y)[item] = static_cast<T>(apart * factor + problem.biases[parameter]);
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
  const int width = PowerOfTwo(lines.inner, kWarp),
            threads = width * PowerOfTwo(lines.length / problem.parts, kMostThreads / width);
  const Grid grid = {Smaller(lines.outer * problem.parts * Tiles(lines.inner, width), kMostLoopingBlocks), threads,
                     threads * sizeof(int64_t)};
  return ForNumbers(lines.type, [&]<class T>(T) { return Start(Reduce<T>, grid, Reduction{problem, width}, stream); });
}

cudaError_t Launch(const ChannelNormProblem& problem, cudaStream_t stream) {
  const int64_t items = problem.images * problem.before * problem.channels * problem.after;
  return ForFloats(problem.type, [&]<class T>(T) {
    const auto kernel = items <= UINT_MAX ? NormalizeChannels<T, uint32_t> : NormalizeChannels<T, int64_t>;
    return Start(kernel, GridForItems(items), problem, stream);
  });
}

cudaError_t Launch(const CumulativeSumProblem& problem, cudaStream_t stream) {
  const Lines& lines = problem.lines;
  const int threads = PowerOfTwo(lines.length / 8, kMostThreads);
  const Grid grid = {Smaller(lines.outer * lines.inner, kMostLoopingBlocks), threads, threads * sizeof(int64_t)};
  return ForNumbers(lines.type, [&]<class T>(T) { return Start(CumulativeSum<T>, grid, problem, stream); });
}

}  // namespace ortolan::cuda
