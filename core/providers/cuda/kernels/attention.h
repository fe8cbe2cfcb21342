#pragma once

#include "kernels/attention/lean_attention.h"
#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// Keys and values are read in pieces of this size.
inline constexpr int kPieceBytes = 16;

// An array of [batch, head, row, column]. A stride of 0 repeats.
struct Heads {
  void* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, column_stride = 0;
  bool in_pieces = false;  // Every row is a whole number of aligned pieces.
};

// output = softmax(cap(scale query key^T) + mask) value. The members mean what they do in the CPU's problem.
struct AttentionProblem {
  DataType type, mask_type;  // A mask is of floats, or boolean with false for a hidden key.
  int64_t batch, heads, key_heads, queries, keys, head_size, value_size;
  Heads query, key, value, mask, output;
  float scale, softcap;
  int64_t keys_before, keys_after;
  int64_t offset;                       // For every batch entry, unless there are `offsets`.
  const int64_t *offsets, *key_counts;  // Either may be null.
  bool zero_when_all_masked, zero_when_nan;
};

// The middle of plain attention: from the products of queries and keys to the weights, both dense.
struct WeightsProblem {
  AttentionProblem attention;
  const float* products;
  void* weights;
};

// A block takes a tile of queries through all keys, and never writes the scores.
struct FlashProblem {
  static constexpr int64_t kLargestHead = 128;

  AttentionProblem attention;
};

// For one query. A task is a few heads that share their keys, a worker is a block, and a team of its threads reads a
// key together, a piece each.
struct LeanProblem {
  static constexpr int kThreads = 128, kKeysPerTeam = 4, kMostHeadsPerTask = 4;
  static constexpr int64_t kLargestHeadBytes = 32 * kPieceBytes;

  // How many blocks' registers a multiprocessor holds. With no more workers than that, all start and end together.
  static constexpr int ResidentBlocks(int heads_per_task, bool in_pieces) {
    return heads_per_task == 1 && in_pieces ? 4 : 2;
  }

  AttentionProblem attention;
  bool in_pieces;      // Both the keys and the values.
  int team_size;       // A power of two.
  int heads_per_task;  // 1 or kMostHeadsPerTask.
  int64_t tile, workers;
  const LeanDivision::Part* parts;
  const int64_t* first_parts;    // Of each worker, and then their count.
  unsigned long long* arrivals;  // For each slot. They are 0 before and after.
  float* partials;               // [slots, heads_per_task, value_size + kPartialExtras]
};

// Turns the first 2 * `pairs` elements of each head. See Rotation.
struct RotationProblem {
  DataType type;
  int64_t batch, heads, tokens, size, pairs;
  bool interleaved;
  int64_t second_angle;  // How many columns the angle of a pair's second element lies after that of its first.
  Heads x, cosines, sines, y;
};

// Finds where each sequence's queries start and its keys end, from the position of its last token.
struct LocateProblem {
  const int64_t* last_positions;
  int64_t *offsets, *key_counts;
  int64_t batch, queries, fresh_keys, past_keys, total_keys;
  FaultSite outside_total, outside_past;
};

// Puts each sequence's fresh rows after its earlier ones, and zeros after those. `present` is dense.
struct StoreProblem {
  DataType type;
  Heads past, fresh, present;  // Where the past is the present, only rows up to `used_rows` are written.
  int64_t batch, heads, size, fresh_rows, used_rows, rows;
  const int64_t *starts, *key_counts;  // A count of 0 marks a fault, after which a shared cache must stay as it was.
};

cudaError_t Launch(const WeightsProblem& problem, cudaStream_t stream);
cudaError_t Launch(const FlashProblem& problem, cudaStream_t stream);
cudaError_t Launch(const LeanProblem& problem, cudaStream_t stream);
cudaError_t Launch(const RotationProblem& problem, cudaStream_t stream);
cudaError_t Launch(const LocateProblem& problem, cudaStream_t stream);
cudaError_t Launch(const StoreProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
