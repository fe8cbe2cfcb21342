// The small kernels around attention.

#include "providers/cuda/kernels/heads.cuh"

namespace ortolan::cuda {
namespace {

template <class T>
__global__ void Weigh(const WeightsProblem weighing) {
  const AttentionProblem& problem = weighing.attention;
  for (int64_t row = blockIdx.x; row < problem.batch * problem.heads * problem.queries; row += gridDim.x) {
    const int64_t head = row / problem.queries;
    const Scorer scorer(problem, head / problem.heads, head % problem.heads, row % problem.queries);
    const auto score = [&](int64_t key) { return scorer(problem, weighing.products[row * problem.keys + key], key); };
    float maximum = kLowestMaximum, sum = 0;
    for (int64_t key = threadIdx.x; key < problem.keys; key += blockDim.x) maximum = fmaxf(maximum, score(key));
    maximum = AcrossBlock(maximum, Highest());
    for (int64_t key = threadIdx.x; key < problem.keys; key += blockDim.x) sum += expf(score(key) - maximum);
    const Normalizer normalize(problem, AcrossBlock(sum, Plus()));
    for (int64_t key = threadIdx.x; key < problem.keys; key += blockDim.x) {
      static_cast<T*>(weighing.weights)[row * problem.keys + key] =
          static_cast<T>(normalize(expf(score(key) - maximum)));
    }
  }
}

template <class T>
__global__ void Rotate(const RotationProblem problem) {
  const int64_t items = problem.batch * problem.tokens * problem.heads * problem.size;
  for (int64_t item = FirstItem(); item < items; item += ItemStep()) {
    const int64_t column = item % problem.size, head = item / problem.size % problem.heads;
    const int64_t row = item / problem.size / problem.heads, batch = row / problem.tokens, token = row % problem.tokens;
    const auto read = [&](const Heads& heads, int64_t at) {
      return static_cast<float>(RowOf<const T>(heads, batch, head, token)[at * heads.column_stride]);
    };
    float y = read(problem.x, column);
    if (column < 2 * problem.pairs) {
      const bool second = problem.interleaved ? column % 2 == 1 : column >= problem.pairs;
      const int64_t apart = problem.interleaved ? 1 : problem.pairs;
      const int64_t pair = problem.interleaved ? column / 2 : second ? column - problem.pairs : column;
      const int64_t angle = second ? pair + problem.second_angle : pair;
      const float other = second ? read(problem.x, column - apart) : -read(problem.x, column + apart);
      y = y * read(problem.cosines, angle) + other * read(problem.sines, angle);
    }
    RowOf<T>(problem.y, batch, head, token)[column] = static_cast<T>(y);
  }
}

__global__ void Locate(const LocateProblem problem) {
  for (int64_t entry = FirstItem(); entry < problem.batch; entry += ItemStep()) {
    const int64_t last = problem.last_positions[entry];
    int64_t keys = 0;
    if (last >= 0 && last < problem.total_keys) {
      keys = last + 1;
    } else {
      Report(problem.outside_total, last, problem.total_keys);
    }
    const int64_t earlier = problem.fresh_keys == 0 ? keys : Larger<int64_t>(keys - problem.queries, 0);
    if (earlier > problem.past_keys) {
      Report(problem.outside_past, earlier, problem.past_keys);
      keys = 0;
    }
    problem.key_counts[entry] = keys;
    problem.offsets[entry] = Larger<int64_t>(keys - problem.queries, 0);
  }
}

// Each head has the same number of blocks, since only the device knows where its fresh rows go.
template <class T, int kCount>
__global__ void StoreRows(const StoreProblem problem) {
  const int64_t blocks = gridDim.x / (problem.batch * problem.heads), packs = problem.size / kCount;
  const int64_t batch = blockIdx.x / blocks / problem.heads, head = blockIdx.x / blocks % problem.heads;
  const int64_t start = problem.starts[batch];
  const bool in_place = problem.past.data == problem.present.data;
  if (in_place && problem.key_counts[batch] == 0) return;
  const int64_t first = (in_place ? start * packs : 0) + blockIdx.x % blocks * blockDim.x + threadIdx.x;
  const int64_t end =
      in_place ? Smaller(Larger(problem.used_rows, start + problem.fresh_rows), problem.rows) : problem.rows;
  for (int64_t item = first; item < end * packs; item += blocks * blockDim.x) {
    const int64_t row = item / packs, column = item % packs * kCount;
    const auto read = [&](const Heads& heads, int64_t at) {
      return Load<kCount>(RowOf<const T>(heads, batch, head, at) + column * heads.column_stride);
    };
    Pack<T, kCount> pack{};
    if (row < start) {
      pack = read(problem.past, row);
    } else if (row < start + problem.fresh_rows) {
      pack = read(problem.fresh, row - start);
    }
    Store(RowOf<T>(problem.present, batch, head, row) + column, pack);
  }
}

}  // namespace

cudaError_t Launch(const WeightsProblem& problem, cudaStream_t stream) {
  const AttentionProblem& attention = problem.attention;
  const Grid grid = GridForRows(attention.batch * attention.heads * attention.queries, attention.keys);
  return ForFloats(attention.type, [&]<class T>(T) { return Start(Weigh<T>, grid, problem, stream); });
}

cudaError_t Launch(const RotationProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForItems(problem.batch * problem.heads * problem.tokens * problem.size);
  return ForFloats(problem.type, [&]<class T>(T) { return Start(Rotate<T>, grid, problem, stream); });
}

cudaError_t Launch(const LocateProblem& problem, cudaStream_t stream) {
  return Start(Locate, GridForItems(problem.batch), problem, stream);
}

cudaError_t Launch(const StoreProblem& problem, cudaStream_t stream) {
  const int64_t heads = problem.batch * problem.heads;
  if (heads == 0) return cudaSuccess;
  const bool pieces =
      (problem.past.data == nullptr || problem.past.in_pieces) && problem.fresh.in_pieces && problem.present.in_pieces;
  const int64_t rows =
      problem.past.data == problem.present.data ? Larger<int64_t>(problem.fresh_rows, 1) : problem.rows;
  return ForFloats(problem.type, [&]<class T>(T) {
    const int64_t blocks = Tiles(rows * problem.size / (pieces ? kPieceSize<T> : 1), kMostThreads);
    const Grid grid = {heads * Smaller(blocks, Tiles(kMostLoopingBlocks, heads))};
    return Start(pieces ? StoreRows<T, kPieceSize<T>> : StoreRows<T, 1>, grid, problem, stream);
  });
}

}  // namespace ortolan::cuda
