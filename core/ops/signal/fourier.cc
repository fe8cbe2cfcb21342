#include "ops/signal/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/threads/pacer.h"
#include "kernels/index_range.h"
#include "kernels/signal/fourier_kernels.h"

namespace ortolan {
namespace {

// What is left of a length when the kernels' radices are divided out.
int64_t RoughPart(int64_t length) {
  for (const int64_t radix : {2, 3, 5}) {
    while (length % radix == 0) length /= radix;
  }
  return length;
}

int64_t SmoothAtLeast(int64_t least) {
  int64_t best = 2 * least;
  for (const int64_t odd : {1, 3, 5, 9, 15}) {
    best = std::min(best, odd * static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDivide(least, odd))));
  }
  return best;
}

// exp(-2 pi i k / count) for each k. Each is the product of two from short tables, which spares most of the sines.
template <class T>
void FillRoots(const Context& context, int64_t count, SplitComplex<T> roots) {
  const auto fine = static_cast<int64_t>(std::sqrt(count));
  const double angle = -2 * std::numbers::pi / static_cast<double>(count);
  const Scratch<double> table(context, fine, 2);
  double *cosines = table.data(0), *sines = table.data(1);
  for (int64_t k = 0; k < fine; ++k) {
    cosines[k] = std::cos(angle * static_cast<double>(k));
    sines[k] = std::sin(angle * static_cast<double>(k));
  }
  for (int64_t first = 0; first < count; first += fine) {
    context.CheckStop();
    const double cosine = std::cos(angle * static_cast<double>(first)),
                 sine = std::sin(angle * static_cast<double>(first));
    for (int64_t k = 0; k < std::min(fine, count - first); ++k) {
      roots.real[first + k] = static_cast<T>(cosine * cosines[k] - sine * sines[k]);
      roots.imaginary[first + k] = static_cast<T>(cosine * sines[k] + sine * cosines[k]);
    }
  }
}

// Checks for a stop while it fills, since first touching gigabytes of memory takes seconds.
template <class T>
void Clear(const Context& context, T* begin, T* end) {
  context.Serial().ParallelFor(end - begin, 2, [&](Chunk chunk) { std::fill_n(begin + chunk.begin, chunk.size(), 0); });
}

template <class T>
SplitComplex<T> Swapped(SplitComplex<T> values) {
  return {values.imaginary, values.real};
}

// The forward transform of one length, for [length, lanes] arrays that hold a signal in each lane. Swapping the real
// and imaginary parts before and after it gives the inverse. A length with a prime factor above 5 becomes a
// convolution of a smoother one, after Bluestein.
template <class T>
class Plan {
 public:
  Plan(const Context& context, int64_t length)
      : length_(length),
        padded_(RoughPart(length) == 1 ? length : SmoothAtLeast(2 * length - 1)),
        tables_(context, padded_, padded_ == length ? 2 : 6) {
    FillRoots(context, padded_, Table(kTwiddles));
    if (padded_ != length) PrepareChirp(context);
  }

  // How many rows each array needs.
  int64_t padded() const { return padded_; }

  // Overwrites both arrays, and may exchange them.
  void Transform(const Context& context, SplitComplex<T>& values, SplitComplex<T>& spare, int64_t lanes) const {
    if (padded_ == length_) return Passes(context, values, spare, lanes);
    Multiply(context, values, Table(kChirp), length_, lanes);
    for (T* part : {values.real, values.imaginary}) Clear(context, part + length_ * lanes, part + padded_ * lanes);
    Passes(context, values, spare, lanes);
    Multiply(context, values, Table(kFilter), padded_, lanes);
    values = Swapped(values);
    Passes(context, values, spare, lanes);
    values = Swapped(values);
    Multiply(context, values, Table(kChirp), length_, lanes);
  }

 private:
  enum TableName : uint8_t { kTwiddles, kChirp, kFilter };

  SplitComplex<T> Table(TableName name) const { return {tables_.data(2 * name), tables_.data(2 * name + 1)}; }

  void PrepareChirp(const Context& context) {
    const Scratch<T> scratch(context, std::max(padded_, 2 * length_), 4);
    SplitComplex<T> roots = {scratch.data(0), scratch.data(1)}, filter = {scratch.data(2), scratch.data(3)};
    FillRoots(context, 2 * length_, roots);
    const SplitComplex<T> chirp = Table(kChirp);
    for (T* part : {filter.real, filter.imaginary}) Clear(context, part, part + padded_);
    const T scale = 1 / static_cast<T>(padded_);
    Pacer pacer(context);
    for (int64_t k = 0, square = 0; k < length_; square = (square + 2 * k + 1) % (2 * length_), ++k) {
      pacer.Spend(200);
      chirp.real[k] = roots.real[square];
      chirp.imaginary[k] = roots.imaginary[square];
      const int64_t mirror = k == 0 ? 0 : padded_ - k;
      filter.real[k] = filter.real[mirror] = chirp.real[k] * scale;
      filter.imaginary[k] = filter.imaginary[mirror] = -chirp.imaginary[k] * scale;
    }
    Passes(context, filter, roots, 1);
    std::copy_n(filter.real, padded_, Table(kFilter).real);
    context.CheckStop();
    std::copy_n(filter.imaginary, padded_, Table(kFilter).imaginary);
  }

  void Passes(const Context& context, SplitComplex<T>& values, SplitComplex<T>& spare, int64_t lanes) const {
    const SplitComplex<T> twiddles = Table(kTwiddles);
    int64_t done = 1;
    for (const int64_t radix : {4, 2, 3, 5}) {
      for (; padded_ / done % radix == 0; done *= radix) {
        context.CheckStop();
        Kernels<FourierKernels<T>>().pass(
            {radix, padded_ / done / radix, done * lanes, values, spare, {twiddles.real, twiddles.imaginary}, done});
        std::swap(values, spare);
      }
    }
  }

  static void Multiply(const Context& context, SplitComplex<T> values, SplitComplex<T> factors, int64_t rows,
                       int64_t lanes) {
    context.CheckStop();
    for (int64_t row = 0; row < rows; ++row) {
      const T cosine = factors.real[row], sine = factors.imaginary[row];
      for (int64_t i = row * lanes; i < (row + 1) * lanes; ++i) {
        const T real = values.real[i], imaginary = values.imaginary[i];
        values.real[i] = real * cosine - imaginary * sine;
        values.imaginary[i] = real * sine + imaginary * cosine;
      }
    }
  }

  int64_t length_, padded_;
  Scratch<T> tables_;
};

// Where one part of the signal of each lane starts. Lanes beyond the last signal repeat it.
template <class T>
std::array<T*, SignalLanes::kLanes> SignalStarts(const Tensor& signals, T* data, IndexRange numbers, int64_t part) {
  std::array<T*, SignalLanes::kLanes> starts;
  const Shape &shape = signals.shape(), &strides = signals.strides();
  for (int64_t lane = 0; lane < SignalLanes::kLanes; ++lane) {
    const int64_t number = std::min(numbers.begin + lane, numbers.end - 1);
    starts[lane] = data + number / shape[1] * strides[0] + number % shape[1] * strides[1] + part * strides[3];
  }
  return starts;
}

template <class T>
void Gather(const T* const* signals, int64_t step, int64_t count, const T* window, int64_t lanes, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    if (step == 1 && lanes == SignalLanes::kLanes) return Kernels<SignalLanes>().gather(signals, count, window, to);
  }
  for (int64_t lane = 0; lane < lanes; ++lane) {
    for (int64_t i = 0; i < count; ++i)
      to[i * lanes + lane] = signals[lane][i * step] * (window != nullptr ? window[i] : 1);
  }
}

// Fills the lanes of `values` with some signals.
template <class T>
void Read(const Context& context, const FourierProblem& problem, IndexRange signals, int64_t lanes,
          SplitComplex<T> values) {
  const int64_t length = problem.length, step = problem.x.stride(2);
  const int64_t given = std::min(problem.x.dim(2), problem.half_spectrum ? length / 2 + 1 : length);
  const T* window = problem.window ? problem.window.data<T>() : nullptr;
  for (int64_t part = 0; part < 2; ++part) {
    T* to = part == 0 ? values.real : values.imaginary;
    const int64_t count = part < problem.x.dim(3) ? given : 0;
    if (count > 0)
      Gather(SignalStarts(problem.x, problem.x.data<T>(), signals, part).data(), step, count, window, lanes, to);
    Clear(context, to + count * lanes, to + length * lanes);
    // The rest of a real signal's spectrum mirrors it, conjugated.
    for (int64_t i = 1; problem.half_spectrum && 2 * i < length; ++i) {
      const T sign = part == 0 ? 1 : -1;
      for (int64_t lane = 0; lane < lanes; ++lane) to[(length - i) * lanes + lane] = sign * to[i * lanes + lane];
    }
  }
}

template <class T>
void Write(FourierProblem& problem, IndexRange signals, int64_t lanes, SplitComplex<T> values) {
  const int64_t count = problem.y.dim(2), step = problem.y.stride(2), parts = problem.y.dim(3);
  // The first and the middle bin of a real signal are real, whatever rounding has left there.
  if (problem.x.dim(3) == 1) {
    std::fill_n(values.imaginary, lanes, 0);
    if (problem.length % 2 == 0) std::fill_n(values.imaginary + problem.length / 2 * lanes, lanes, 0);
  }
  const T scale = problem.inverse ? 1 / static_cast<T>(problem.length) : 1;
  const bool pairs = parts == 2 && step == 2 && problem.y.stride(3) == 1;
  for (int64_t part = 0; part < parts; ++part) {
    const T* from = part == 0 ? values.real : values.imaginary;
    const auto to = SignalStarts(problem.y, problem.y.data<T>(), signals, part);
    if constexpr (std::is_same_v<T, float>) {
      const auto scatter = lanes == SignalLanes::kLanes ? Kernels<SignalLanes>().scatter : nullptr;
      if (scatter != nullptr && pairs)
        return scatter(from, values.imaginary, 2 * count, scale, to.data(), signals.size());
      if (scatter != nullptr && step == 1) {
        scatter(from, nullptr, count, scale, to.data(), signals.size());
        continue;
      }
    }
    for (int64_t lane = 0; lane < signals.size(); ++lane) {
      for (int64_t i = 0; i < count; ++i) to[lane][i * step] = from[i * lanes + lane] * scale;
    }
  }
}

}  // namespace

void Fourier(const Context& context, FourierProblem problem) {
  Dispatch<float, double>(problem.x.type(), [&]<class T> {
    const Plan<T> plan(context, problem.length);
    // Transforming several signals side by side keeps vectors full in every pass, as long as they fit in the cache.
    constexpr int64_t kLanes = SignalLanes::kLanes, kLongestSideBySide = 4096, kFewestForVectors = 3;
    const int64_t signals = problem.y.SizeOfAxes(0, 2);
    const bool fills = std::is_same_v<T, float> && signals >= kFewestForVectors;
    const int64_t together = plan.padded() > kLongestSideBySide ? 1 : fills ? kLanes : std::min(kLanes, signals);
    const int64_t size = plan.padded() * together, blocks = CeilDivide(signals, together);
    // The gap keeps the four arrays out of each other's cache sets.
    const int64_t apart = RoundUp(size, kLanes) + 5 * kLanes;
    const Scratch<T> scratch(context, 4 * apart, blocks > 1 ? context.threads() : 1);
    context.ParallelFor(blocks, 200 + 10 * static_cast<double>(size), [&](Chunk chunk) {
      T* memory = scratch.data(blocks > 1 ? chunk.thread : 0);
      for (int64_t first = chunk.begin * together; first < chunk.end * together; first += together) {
        const IndexRange own = {first, std::min(first + together, signals)};
        SplitComplex<T> values = {memory, memory + apart}, spare = {memory + 2 * apart, memory + 3 * apart};
        Read(context, problem, own, together, problem.inverse ? Swapped(values) : values);
        plan.Transform(context, values, spare, together);
        Write(problem, own, together, problem.inverse ? Swapped(values) : values);
      }
    });
  });
}

}  // namespace ortolan
