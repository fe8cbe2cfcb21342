// Lean Attention, divided and merged as kernels/attention/lean_attention.h says. One query does little arithmetic for
// each byte of the cache, so keys and values go straight to registers, with several loads of each thread under way at
// once.

#include "providers/cuda/kernels/heads.cuh"

namespace ortolan::cuda {
namespace {

constexpr int kThreads = LeanProblem::kThreads, kKeysPerTeam = LeanProblem::kKeysPerTeam;

struct Task {
  int64_t batch, key_head, first_head;
  int heads;

  __device__ Task(const LeanProblem& lean, int64_t number) {
    const int64_t key_heads = lean.attention.key_heads, group = lean.attention.heads / key_heads;
    const int64_t tasks_per_group = Tiles(group, lean.heads_per_task);
    const int64_t first_in_group = number % tasks_per_group * lean.heads_per_task;
    batch = number / tasks_per_group / key_heads;
    key_head = number / tasks_per_group % key_heads;
    first_head = key_head * group + first_in_group;
    heads = static_cast<int>(Smaller<int64_t>(group - first_in_group, lean.heads_per_task));
  }
};

// Leaves each team's partial results in `partials`, as [teams, kHeads, value_size + kPartialExtras].
template <class T, int kHeads, bool kInPieces>
__device__ void AttendToPart(const LeanProblem& lean, const Task& task, const LeanDivision::Part& part,
                             float* partials) {
  constexpr int kSize = kPieceSize<T>;
  const AttentionProblem& problem = lean.attention;
  const int teams = kThreads / lean.team_size, team = threadIdx.x / lean.team_size;
  const int column = threadIdx.x % lean.team_size * kSize;

  float queries[kHeads][kSize], outputs[kHeads][kSize] = {}, maxima[kHeads], sums[kHeads] = {};
  Scorer scorers[kHeads];
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    // A short task repeats its last head.
    const int64_t head = task.first_head + Smaller(i, task.heads - 1);
    const Piece<T> query =
        PieceOf(problem.query, RowOf<const T>(problem.query, task.batch, head, 0), column, problem.head_size);
#pragma unroll
    for (int j = 0; j < kSize; ++j) queries[i][j] = static_cast<float>(query.at[j]);
    scorers[i] = {problem, task.batch, head, 0};
    maxima[i] = kLowestMaximum;
  }

  // Specialised for the usual layout, since code for the others would take registers even where it never ran.
  const auto read = [&](const Heads& heads, const T* row, int64_t size) {
    if constexpr (kInPieces) {
      return column < size ? Load<kSize>(row + column) : Piece<T>{};
    } else {
      return PieceOf(heads, row, column, size);
    }
  };
  const KeyRange seen = KeysOf(problem, task.batch, 0);
  const int64_t end = Smaller(seen.begin + part.end_tile * lean.tile, seen.end);
  const T* const first_key = RowOf<const T>(problem.key, task.batch, task.key_head, 0);
  const T* const first_value = RowOf<const T>(problem.value, task.batch, task.key_head, 0);
  for (int64_t first = seen.begin + part.first_tile * lean.tile; first < end; first += lean.tile) {
    Piece<T> keys[kKeysPerTeam] = {}, values[kKeysPerTeam] = {};
#pragma unroll
    for (int k = 0; k < kKeysPerTeam; ++k) {
      const int64_t key = first + k * teams + team;
      if (key >= end) continue;
      keys[k] = read(problem.key, first_key + key * problem.key.row_stride, problem.head_size);
      values[k] = read(problem.value, first_value + key * problem.value.row_stride, problem.value_size);
    }
#pragma unroll
    for (int i = 0; i < kHeads; ++i) {
      float scores[kKeysPerTeam], maximum = maxima[i];
#pragma unroll
      for (int k = 0; k < kKeysPerTeam; ++k) {
        float product = 0;
#pragma unroll
        for (int j = 0; j < kSize; ++j) product += queries[i][j] * static_cast<float>(keys[k].at[j]);
        scores[k] = scorers[i](problem, AcrossLanes(product, lean.team_size, Plus()), first + k * teams + team);
        maximum = fmaxf(maximum, scores[k]);
      }
      const float correction = __expf(maxima[i] - maximum);
      maxima[i] = maximum;
      sums[i] *= correction;
#pragma unroll
      for (int j = 0; j < kSize; ++j) outputs[i][j] *= correction;
#pragma unroll
      for (int k = 0; k < kKeysPerTeam; ++k) {
        const float weight = __expf(scores[k] - maximum);
        sums[i] += weight;
#pragma unroll
        for (int j = 0; j < kSize; ++j) outputs[i][j] += weight * static_cast<float>(values[k].at[j]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    float* const partial = partials + (team * kHeads + i) * (problem.value_size + kPartialExtras);
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      if (column + j < problem.value_size) partial[column + j] = outputs[i][j];
    }
    if (column != 0) continue;
    partial[problem.value_size + kPartialMaximum] = maxima[i];
    partial[problem.value_size + kPartialSum] = sums[i];
  }
}

// Merges `count` partial results of each head, into one more in `slot`, or into the output where that is null.
template <class T, class Float>
__device__ void Merge(const LeanProblem& lean, const Task& task, Float* partials, int64_t count, float* slot) {
  const AttentionProblem& problem = lean.attention;
  const int size = static_cast<int>(problem.value_size), pitch = size + kPartialExtras;
  for (int item = threadIdx.x; item < task.heads * size; item += kThreads) {
    const int head = item / size, column = item % size;
    const Partials<Float> parts(partials + head * pitch, count, lean.heads_per_task * pitch, size);
    if (slot == nullptr) {
      RowOf<T>(problem.output, task.batch, task.first_head + head, 0)[column] =
          static_cast<T>(Normalizer(problem, parts.sum())(parts.Total(column)));
      continue;
    }
    slot[head * pitch + column] = parts.Total(column);
    if (column != 0) continue;
    slot[head * pitch + size + kPartialMaximum] = parts.maximum();
    slot[head * pitch + size + kPartialSum] = parts.sum();
  }
}

__host__ __device__ int64_t SlotSize(const LeanProblem& lean) {
  return lean.heads_per_task * (lean.attention.value_size + kPartialExtras);
}

template <class T, int kHeads, bool kInPieces>
__global__ void __launch_bounds__(kThreads, LeanProblem::ResidentBlocks(kHeads, kInPieces))
    Lean(const LeanProblem lean) {
  const int teams = kThreads / lean.team_size;
  float* const of_teams = Shared<float>();
  for (int64_t number = lean.first_parts[blockIdx.x]; number < lean.first_parts[blockIdx.x + 1]; ++number) {
    const LeanDivision::Part part = lean.parts[number];
    const Task task(lean, part.task);
    AttendToPart<T, kHeads, kInPieces>(lean, task, part, of_teams);
    __syncthreads();
    Merge<T>(lean, task, of_teams, teams, part.whole() ? nullptr : lean.partials + part.slot * SlotSize(lean));
    __threadfence();
    __syncthreads();
    if (part.whole()) continue;

    // The last block to finish merges the results, so that none waits. It must read past its own L1 cache.
    unsigned long long* const arrivals = lean.arrivals + part.first_slot;
    const bool last = threadIdx.x == 0 && static_cast<int64_t>(atomicAdd(arrivals, 1ULL)) + 1 == part.slots;
    if (__syncthreads_or(last) == 0) continue;
    __threadfence();
    const volatile float* const slots = lean.partials + part.first_slot * SlotSize(lean);
    Merge<T>(lean, task, slots, part.slots, nullptr);
    if (last) *arrivals = 0;
  }
}

}  // namespace

cudaError_t Launch(const LeanProblem& problem, cudaStream_t stream) {
  const Grid grid = {problem.workers, kThreads, kThreads / problem.team_size * SlotSize(problem) * sizeof(float)};
  return ForFloats(problem.attention.type, [&]<class T>(T) {
    constexpr int kMost = LeanProblem::kMostHeadsPerTask;
    if (problem.in_pieces) {
      return Start(problem.heads_per_task == 1 ? Lean<T, 1, true> : Lean<T, kMost, true>, grid, problem, stream);
    }
    return Start(problem.heads_per_task == 1 ? Lean<T, 1, false> : Lean<T, kMost, false>, grid, problem, stream);
  });
}

}  // namespace ortolan::cuda
