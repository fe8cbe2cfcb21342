// Attention in tiles, with an online softmax. Each warp of a block has 16 queries, and keeps their scores and outputs
// in registers, laid out as the tensor cores' accumulators are. Float32 uses the same layout with plain arithmetic.

#include <cstring>

#include "providers/cuda/kernels/heads.cuh"
#include "providers/cuda/kernels/tensor_core.cuh"

namespace ortolan::cuda {
namespace {

constexpr int kWarps = 4, kWarpQueries = 16, kQueries = kWarps * kWarpQueries;

// Heads are padded with zeros to kSize. The largest of these takes 55 KB, and Turing allows 64.
template <class T, int kSize>
struct Tile {
  static constexpr bool kHalves = sizeof(T) == 2;
  static constexpr int kKeys = kHalves ? 64 : kSize <= 64 ? 32 : 16;
  // The extra piece puts the rows that a warp reads together into different banks.
  static constexpr int kPitch = kSize + kPieceSize<T>, kWeightPitch = kKeys + kPieceSize<float>;

  // Entry [n][i] is in row group + 8 (i / 2) and column 8 n + 2 member + i % 2.
  using Scores = float[kKeys / 8][4];
  using Outputs = float[kSize / 8][4];

  T queries[kQueries][kPitch], keys[kKeys][kPitch], values[kKeys][kPitch];
  float weights[kHalves ? 1 : kQueries][kWeightPitch];
};

struct Lane {
  int group, member, row;  // The row is the first of its two among the block's queries.

  __device__ Lane()
      : group(threadIdx.x % kWarp / 4), member(threadIdx.x % 4), row(threadIdx.x / kWarp * kWarpQueries + group) {}
};

template <int kSize, class T, int kRows, int kPitch>
__device__ void Stage(T (&to)[kRows][kPitch], const Heads& heads, const T* first, int64_t rows, int64_t size) {
  constexpr int kPieces = kSize / kPieceSize<T>;
  for (int piece = threadIdx.x; piece < kRows * kPieces; piece += kWarps * kWarp) {
    const int row = piece / kPieces, column = piece % kPieces * kPieceSize<T>;
    Store(&to[row][column], row < rows ? PieceOf(heads, first + row * heads.row_stride, column, size) : Piece<T>{});
  }
}

__device__ uint32_t PairAt(const void* first) { return *reinterpret_cast<const uint32_t*>(first); }

template <class T>
__device__ uint32_t PairOf(const float* first) {
  const Pack<T, 2> pair = {{static_cast<T>(first[0]), static_cast<T>(first[1])}};
  uint32_t bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

template <class T, int kSize>
  requires(sizeof(T) == 2)
__device__ void MultiplyKeys(const Tile<T, kSize>& tile, Lane lane, typename Tile<T, kSize>::Scores& scores) {
#pragma unroll
  for (int depth = 0; depth < kSize; depth += 16) {
    const int column = depth + 2 * lane.member;
    const T *const upper = &tile.queries[lane.row][column], *const lower = &tile.queries[lane.row + 8][column];
    const uint32_t a[4] = {PairAt(upper), PairAt(lower), PairAt(upper + 8), PairAt(lower + 8)};
#pragma unroll
    for (int n = 0; n < Tile<T, kSize>::kKeys / 8; ++n) {
      const T* const key = &tile.keys[8 * n + lane.group][column];
      const uint32_t b[2] = {PairAt(key), PairAt(key + 8)};
      MultiplyTiles<T>(a, b, scores[n]);
    }
  }
}

template <class T, int kSize>
  requires(sizeof(T) == 2)
__device__ void AddValues(Tile<T, kSize>& tile, Lane /*lane*/, const typename Tile<T, kSize>::Scores& weights,
                          typename Tile<T, kSize>::Outputs& outputs) {
#pragma unroll
  for (int key = 0; key < Tile<T, kSize>::kKeys; key += 16) {
    const float *const left = weights[key / 8], *const right = weights[key / 8 + 1];
    const uint32_t a[4] = {PairOf<T>(left), PairOf<T>(left + 2), PairOf<T>(right), PairOf<T>(right + 2)};
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) {
      uint32_t b[2];
      LoadRightTile(&tile.values[key + threadIdx.x % 16][8 * n], b);
      MultiplyTiles<T>(a, b, outputs[n]);
    }
  }
}

template <int kSize>
__device__ void MultiplyKeys(const Tile<float, kSize>& tile, Lane lane, typename Tile<float, kSize>::Scores& scores) {
  for (int depth = 0; depth < kSize; depth += 4) {
    const auto upper = Load<4>(&tile.queries[lane.row][depth]), lower = Load<4>(&tile.queries[lane.row + 8][depth]);
#pragma unroll
    for (int n = 0; n < Tile<float, kSize>::kKeys / 8; ++n) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const auto key = Load<4>(&tile.keys[8 * n + 2 * lane.member + side][depth]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          scores[n][side] += upper.at[i] * key.at[i];
          scores[n][2 + side] += lower.at[i] * key.at[i];
        }
      }
    }
  }
}

// A row's weights are spread over four threads, so they go through shared memory.
template <int kSize>
__device__ void AddValues(Tile<float, kSize>& tile, Lane lane, const typename Tile<float, kSize>::Scores& weights,
                          typename Tile<float, kSize>::Outputs& outputs) {
  constexpr int kKeys = Tile<float, kSize>::kKeys;
#pragma unroll
  for (int n = 0; n < kKeys / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) tile.weights[lane.row + i / 2 * 8][8 * n + 2 * lane.member + i % 2] = weights[n][i];
  }
  __syncwarp();
#pragma unroll 4
  for (int key = 0; key < kKeys; ++key) {
    const float of_rows[2] = {tile.weights[lane.row][key], tile.weights[lane.row + 8][key]};
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) {
      const auto value = Load<2>(&tile.values[key][8 * n + 2 * lane.member]);
#pragma unroll
      for (int i = 0; i < 4; ++i) outputs[n][i] += of_rows[i / 2] * value.at[i % 2];
    }
  }
}

template <class T, int kSize>
__global__ void Flash(const AttentionProblem problem) {
  using Memory = Tile<T, kSize>;
  Memory& tile = *Shared<Memory>();
  // Blocks of later queries are scheduled first: under a causal mask they take longest, so the short ones fill the end.
  const int64_t tiles = Tiles(problem.queries, kQueries), first_query = (tiles - 1 - blockIdx.x % tiles) * kQueries;
  const int64_t head = blockIdx.x / tiles % problem.heads, batch = blockIdx.x / tiles / problem.heads;
  const int64_t key_head = head / (problem.heads / problem.key_heads);
  const int64_t queries = Smaller<int64_t>(problem.queries - first_query, kQueries);
  const int64_t end = KeysOf(problem, batch, first_query + queries - 1).end;
  Stage<kSize>(tile.queries, problem.query, RowOf<const T>(problem.query, batch, head, first_query), queries,
               problem.head_size);

  const Lane lane;
  const Scorer scorers[2] = {{problem, batch, head, first_query + lane.row},
                             {problem, batch, head, first_query + lane.row + 8}};
  float maxima[2] = {kLowestMaximum, kLowestMaximum}, sums[2] = {};  // The sums are of this thread's columns.
  typename Memory::Outputs outputs = {};
  for (int64_t first = KeysOf(problem, batch, first_query).begin; first < end; first += Memory::kKeys) {
    __syncthreads();
    Stage<kSize>(tile.keys, problem.key, RowOf<const T>(problem.key, batch, key_head, first), end - first,
                 problem.head_size);
    Stage<kSize>(tile.values, problem.value, RowOf<const T>(problem.value, batch, key_head, first), end - first,
                 problem.value_size);
    __syncthreads();
    if (threadIdx.x / kWarp * kWarpQueries >= queries) continue;

    typename Memory::Scores scores = {};
    MultiplyKeys(tile, lane, scores);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float maximum = maxima[row];
#pragma unroll
      for (int i = 0; i < Memory::kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = scorers[row](problem, score, first + i / 2 * 8 + 2 * lane.member + i % 2);
        maximum = fmaxf(maximum, score);
      }
      maximum = AcrossLanes(maximum, 4, Highest());
      const float correction = __expf(maxima[row] - maximum);
      maxima[row] = maximum;
      sums[row] *= correction;
#pragma unroll
      for (int i = 0; i < Memory::kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        sums[row] += score = __expf(score - maximum);
      }
#pragma unroll
      for (int i = 0; i < kSize / 4; ++i) outputs[i / 2][2 * row + i % 2] *= correction;
    }
    AddValues(tile, lane, scores, outputs);
  }

#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const Normalizer normalize(problem, AcrossLanes(sums[row], 4, Plus()));
    if (lane.row + 8 * row >= queries) continue;
    T* const output = RowOf<T>(problem.output, batch, head, first_query + lane.row + 8 * row);
#pragma unroll
    for (int i = 0; i < kSize / 4; ++i) {
      const int column = i / 2 * 8 + 2 * lane.member + i % 2;
      if (column < problem.value_size) output[column] = static_cast<T>(normalize(outputs[i / 2][2 * row + i % 2]));
    }
  }
}

template <class T, int kSize>
cudaError_t StartFlash(const AttentionProblem& problem, cudaStream_t stream) {
  const int64_t blocks = problem.batch * problem.heads * Tiles(problem.queries, kQueries);
  return Start(Flash<T, kSize>, {blocks, kWarps * kWarp, sizeof(Tile<T, kSize>)}, problem, stream);
}

}  // namespace

cudaError_t Launch(const FlashProblem& problem, cudaStream_t stream) {
  const AttentionProblem& attention = problem.attention;
  const int64_t size = Larger(attention.head_size, attention.value_size);
  return ForFloats(attention.type, [&]<class T>(T) {
    if (size <= 32) return StartFlash<T, 32>(attention, stream);
    return size <= 64 ? StartFlash<T, 64>(attention, stream)
                      : StartFlash<T, FlashProblem::kLargestHead>(attention, stream);
  });
}

}  // namespace ortolan::cuda
