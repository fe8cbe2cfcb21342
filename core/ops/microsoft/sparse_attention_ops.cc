// SparseAttention, as in Phi-3-small: causal attention in which each block of queries sees only some blocks of keys.

#include <algorithm>
#include <limits>

#include "ops/attention/attend.h"
#include "ops/attention/heads.h"
#include "ops/attention/rotary.h"
#include "ops/common/family.h"
#include "ops/microsoft/ragged_cache.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct SparseAttention {
  // kRowStarts and kColumns list the visible blocks as compressed sparse rows, once for each layout. Head h has the
  // layout h % layouts.
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kRowStarts,
    kColumns,
    kTotalLength,
    kKeyCounts,
    kCosines,
    kSines,
  };
  enum Output : uint8_t { kResult, kPresentKey, kPresentValue };

  int64_t heads, key_heads, block;
  float scale;
  bool rotates, interleaved;

  explicit SparseAttention(const Attributes& attributes)
      : heads(HeadCount(attributes, "num_heads")),
        key_heads(HeadCount(attributes, "kv_num_heads")),
        block(attributes.Int("sparse_block_size")),
        scale(attributes.Float("scale", 0)),
        rotates(attributes.Flag("do_rotary")),
        interleaved(attributes.Flag("rotary_interleaved")) {
    Require(block > 0 && block <= INT32_MAX, "sparse_block_size must be from 1 to {}, got {}", INT32_MAX, block);
  }

  void Infer(Shapes& io) const {
    const DataType type = io.Out(kResult).type = CommonFloatType(io, kQuery, kValue);
    for (const size_t input : {kPastKey, kPastValue, kRowStarts, kColumns, kTotalLength, kKeyCounts}) {
      Require(io.Has(input), "input {} is missing", input);
    }
    io.Out(kPresentKey) = io.In(kPastKey);
    io.Out(kPresentValue) = io.In(kPastValue);
    Require(type != DataType::kFloat64, "does not take float64");
    CommonFloatType(io, kPastKey, kPastValue);
    const auto [query, key, value] = ProjectedShapes(io, heads, key_heads);
    io.Out(kResult).shape = PackedShape(AttendedShape(query, key, value));
    Require(MayEqual(key[2], query[2]), "needs a key for each of {} queries, got {}", query[2], key[2]);
    const Dim& capacity = io.Shape(kPastKey, 4)[2];
    RequireShape(io, kPastKey, "past_key", {key[0], key_heads, capacity, key[3]});
    RequireShape(io, kPastValue, "past_value", {key[0], key_heads, capacity, value[3]});
    RequireShape(io, kKeyCounts, "key_total_sequence_lengths", {query[0]});
    Require(MayEqual(Product(io.Shape(kTotalLength)), 1), "total_sequence_length must be one length, got {}",
            io.In(kTotalLength));
    Require(io.CommonType(kRowStarts, kColumns) == DataType::kInt32, "the indices of blocks must be int32");
    const Dim& layouts = io.Shape(kRowStarts, 2)[0];
    Require(layouts != 0 && MayEqual(io.Shape(kColumns, 2)[0], layouts),
            "block_row_indices {} and block_col_indices {} need a row for each layout", io.Shape(kRowStarts),
            io.Shape(kColumns));
    if (rotates) CheckAngleTables(io, kCosines, query[3]);
  }

  // What is added to the scores of one block of queries, as [heads, 1, keys].
  Tensor BlockMask(const Call& call, int64_t row, int64_t keys) const {
    const Tensor &starts = call.In(kRowStarts), &columns = call.In(kColumns);
    Require(row + 1 < starts.dim(1), "block_row_indices covers {} blocks, but a token is in block {}",
            std::max<int64_t>(starts.dim(1) - 1, 0), row);
    Tensor mask = call.Temporary(DataType::kFloat32, {heads, 1, keys});
    std::ranges::fill(mask.values<float>(), -std::numeric_limits<float>::infinity());
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t layout = head % starts.dim(0);
      const int32_t* range = starts.data<int32_t>() + layout * starts.dim(1) + row;
      Require(range[0] >= 0 && range[0] <= range[1] && range[1] <= columns.dim(1),
              "block_row_indices holds {} and then {}, but a layout has {} column indices", range[0], range[1],
              columns.dim(1));
      float* scores = mask.data<float>() + head * keys;
      for (int64_t index = range[0]; index < range[1]; ++index) {
        const int64_t column = columns.data<int32_t>()[layout * columns.dim(1) + index];
        Require(column >= 0 && column + 1 < starts.dim(1), "block_col_indices holds {}, but there are {} blocks",
                column, starts.dim(1) - 1);
        std::fill(scores + std::min(column * block, keys), scores + std::min((column + 1) * block, keys), 0.0F);
      }
    }
    return mask;
  }

  // The first position of each sequence's fresh tokens. All of a first prompt starts at 0, and may be padded at its
  // end.
  static Shape FirstPositions(const Call& call, int64_t queries, int64_t length) {
    const int64_t capacity = call.In(kPastKey).dim(2);
    Require(length >= queries && length <= capacity,
            "total_sequence_length must be from the {} new tokens to the {} that the cache holds, got {}", queries,
            capacity, length);
    Shape firsts;
    for (const int64_t count : ToIntegers(call.In(kKeyCounts))) {
      Require(count >= (length == queries ? 0 : queries) && count <= length,
              "key_total_sequence_lengths holds {}, for {} new tokens and a total_sequence_length of {}", count,
              queries, length);
      firsts.push_back(length == queries ? 0 : count - queries);
    }
    return firsts;
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    auto [query, key, value] = ProjectedHeads(call, heads, key_heads);
    const int64_t queries = query.dim(2), length = ToInteger(call.In(kTotalLength));
    const Shape firsts = FirstPositions(call, queries, length);
    if (rotates) {
      const Tensor positions = PositionsFrom(context, firsts, queries);
      const Rotation rotation = RotationAt(context, call.In(kCosines), call.In(kSines), positions, interleaved);
      query = Rotate(context, query, rotation);
      key = Rotate(context, key, rotation);
    }
    Shape ends = firsts;
    for (int64_t& end : ends) end += queries;
    const RaggedCache cache(firsts, ends, length);
    const DataType stored = call.In(kPastKey).type();
    key = cache.Store(call, kPastKey, Converted(context, key, stored), kPresentKey);
    value = cache.Store(call, kPastValue, Converted(context, value, stored), kPresentValue);
    key = Converted(context, key, DataType::kFloat32);
    value = Converted(context, value, DataType::kFloat32);

    const Tensor result(DataType::kFloat32, {query.dim(0), heads, queries, value.dim(3)}, kTokensOutermost,
                        context.memory());
    // The queries of one block share a mask, so no mask of all queries by all keys is ever held.
    for (int64_t entry = 0; entry < query.dim(0) && result.size() > 0; ++entry) {
      const auto tokens = [&](const Tensor& of, int64_t first, int64_t count) {
        return of.Sliced(0, entry, 1).Sliced(2, first, count);
      };
      for (int64_t position = firsts[entry], end = 0; position < ends[entry]; position = end) {
        context.CheckStop();
        end = std::min(ends[entry], (position / block + 1) * block);
        AttentionTask task = {.query = tokens(query, position - firsts[entry], end - position),
                              .key = tokens(key, 0, end),
                              .value = tokens(value, 0, end),
                              .mask = BlockMask(call, position / block, end),
                              .keys_after = 0,
                              .offsets = {position}};
        if (scale != 0) task.scale = scale;
        Copy(context, Attend(context, task), tokens(result, position - firsts[entry], end - position));
      }
    }
    call.Set(kResult, PackHeads(result));
  }
};

}  // namespace

Operators SparseAttentionOps() {
  static constexpr Operator kOperators[] = {
      Define<SparseAttention>("com.microsoft:SparseAttention",
                              {.inputs = {1, 11}, .outputs = {1, 3}, .strided = 0b1'1111, .narrow = 0b110'0001'1000}),
  };
  return kOperators;
}

}  // namespace ortolan
