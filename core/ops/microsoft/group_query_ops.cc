// GroupQueryAttention: causal attention over a cache in which each sequence has a length of its own.

#include <algorithm>

#include "ops/attention/attend.h"
#include "ops/attention/cache.h"
#include "ops/attention/heads.h"
#include "ops/attention/rotary.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct GroupQueryAttention {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kScoreBias,
    kSinks,
    kFirstUnsupported,
    kQueryCounts = 16,
  };
  enum Output : uint8_t { kResult, kPresentKey, kPresentValue, kScores };

  int64_t heads, key_heads;
  AttentionTask settings;
  bool rotates, interleaved, smooth;
  ScoreStage stage;

  explicit GroupQueryAttention(const Attributes& attributes)
      : heads(HeadCount(attributes, "num_heads")),
        key_heads(HeadCount(attributes, "kv_num_heads")),
        rotates(attributes.Flag("do_rotary")),
        interleaved(attributes.Flag("rotary_interleaved")),
        smooth(attributes.Int("smooth_softmax", -1) == 1),
        stage(attributes.Int("qk_output", 0) == 2 ? ScoreStage::kWeights : ScoreStage::kMasked) {
    if (attributes.Float("scale", 0) != 0) settings.scale = attributes.Float("scale");
    settings.softcap = attributes.Float("softcap", 0);
    const int64_t window = attributes.Int("local_window_size", -1);
    if (window > 0) settings.keys_before = window - 1;
    if (attributes.Flag("causal", true)) settings.keys_after = 0;
    if (attributes.Flag("sliding_window_cache")) {
      Fail(ErrorCode::kNotImplemented, "sliding_window_cache is not implemented");
    }
  }

  void Infer(Shapes& io) const {
    for (size_t input = kFirstUnsupported; input < kQueryCounts; ++input) {
      if (io.Has(input)) Fail(ErrorCode::kNotImplemented, "a quantised cache and norms of heads are not implemented");
    }
    const DataType type = CommonFloatType(io, kQuery, kPastValue);
    for (size_t output = 0; output < io.OutputCount(); ++output) io.Out(output).type = type;
    Require(io.Has(kKey) == io.Has(kValue), "the key and the value must be given together");
    Require(io.Has(kPastKey) == io.Has(kPastValue), "past_key and past_value must be given together");

    Dims query = HeadsShape(io.Shape(kQuery, 3), "the query", io.Has(kKey) ? heads : heads + 2 * key_heads);
    query[1] = heads;
    const auto fresh = [&](size_t input, std::string_view role) {
      return io.Has(input) ? HeadsShape(io.Shape(input, 3), role, key_heads)
                           : Dims{query[0], key_heads, query[2], query[3]};
    };
    Dims key = fresh(kKey, "the key"), value = fresh(kValue, "the value");
    io.Out(kResult).shape = PackedShape(AttendedShape(query, key, value));
    Require(MayEqual(key[2], query[2]) || MayEqual(key[2], 0), "needs a key for each of {} queries, got {}", query[2],
            key[2]);
    AttendedShape(query, AfterPast(io, kPastKey, "past_key", key), AfterPast(io, kPastValue, "past_value", value));

    const Dims lengths = io.Contents(kTotalLength);
    Require(lengths.size() == 1 && MayBeAtLeast(lengths[0], 0), "total_sequence_length must be one length, got {}",
            lengths);
    key[2] = value[2] = Max(lengths[0], io.Has(kPastKey) ? io.Shape(kPastKey)[2] : Dim(0));
    io.Out(kPresentKey).shape = key;
    io.Out(kPresentValue).shape = value;
    io.Out(kScores).shape = Dims{query[0], heads, query[2], lengths[0]};
    CheckExtras(io, query, lengths[0]);
  }

  void CheckExtras(const Shapes& io, const Dims& query, const Dim& length) const {
    Require(MayEqual(Product(io.Shape(kLastPositions)), query[0]),
            "seqlens_k {} needs a length for each of {} sequences", io.Shape(kLastPositions), query[0]);
    RequireShape(io, kQueryCounts, "query_seqlens", {query[0]});
    RequireShape(io, kSinks, "head_sink", {heads});
    if (io.Has(kScoreBias)) {
      const Dims& bias = io.Shape(kScoreBias, 4);
      CommonFloatType(io, kScoreBias, kScoreBias);
      Require(MayBroadcastTo(bias, {query[0], heads, query[2], bias[3]}) && MayBeAtLeast(bias[3], length),
              "attention_bias {} does not cover the scores [{}, {}, {}, {}]", bias, query[0], heads, query[2], length);
    }
    if (!rotates) return;
    Require(io.Has(kCosines) && io.Has(kSines), "do_rotary needs cos_cache and sin_cache");
    CommonFloatType(io, kCosines, kSines);
    const Dims& angles = io.Shape(kCosines, 2);
    RequireShape(io, kSines, "sin_cache", angles);
    Require(MayBeAtLeast(query[3], angles[1] * 2), "cos_cache {} turns more than a head's {} elements", angles,
            query[3]);
    if (!io.Has(kPositions)) return;
    const Dims& positions = io.Shape(kPositions, 2);
    Require(MayEqual(positions[0], query[0]) && MayBeAtLeast(positions[1], query[2]),
            "position_ids {} needs a position for {} sequences of {} tokens", positions, query[0], query[2]);
  }

  // Sets where each sequence's queries start, and where its keys end.
  static void Locate(Call& call, int64_t length, AttentionTask& task) {
    const int64_t queries = task.query.dim(2), fresh = task.key.dim(2);
    const int64_t past = call.Has(kPastKey) ? call.In(kPastKey).dim(2) : 0;
    const std::vector<int64_t> lasts = ToIntegers(call.In(kLastPositions));
    const std::vector<int64_t> counts = call.Has(kQueryCounts) ? ToIntegers(call.In(kQueryCounts)) : lasts;
    for (size_t entry = 0; entry < lasts.size(); ++entry) {
      Require(lasts[entry] >= 0 && lasts[entry] < length, "seqlens_k holds {}, but total_sequence_length is {}",
              lasts[entry], length);
      const int64_t keys = lasts[entry] + 1, most = std::min(queries, keys);
      const int64_t real = call.Has(kQueryCounts) ? counts[entry] : most;
      Require(real >= 0 && real <= most, "query_seqlens holds {}, but there are only {} tokens", real, most);
      const int64_t cached = fresh == 0 ? keys : keys - real;
      Require(cached <= past, "seqlens_k implies {} earlier tokens, but the past holds {}", cached, past);
      task.key_counts.push_back(keys);
      task.offsets.push_back(keys - real);
    }
  }

  static Tensor Positions(Call& call, const AttentionTask& task, int64_t length) {
    const Context& context = call.context();
    const int64_t queries = task.query.dim(2);
    if (!call.Has(kPositions)) return PositionsFrom(context, task.offsets, queries);
    const Tensor given = Converted(context, call.In(kPositions), DataType::kInt64);
    // A first prompt counts on from the first position alone.
    const bool first_prompt = queries == length && !call.Has(kQueryCounts) && given.size() > 0;
    return first_prompt ? PositionsFrom(context, given.values<int64_t>().first(1), queries)
                        : Dense(context, given.Sliced(1, 0, queries));
  }

  void Turn(Call& call, const Tensor& positions, AttentionTask& task) const {
    const Context& context = call.context();
    const Rotation rotation{call.In(kCosines).dim(1), interleaved, AnglesAt(context, call.In(kCosines), positions),
                            AnglesAt(context, call.In(kSines), positions)};
    task.query = Rotate(context, task.query, rotation);
    task.key = Converted(context, Rotate(context, task.key, rotation), task.key.type());
  }

  // Puts each sequence's fresh keys or values after its earlier ones, and gives the first `length` of all.
  static Tensor Store(Call& call, size_t past, const Tensor& fresh, size_t present, const AttentionTask& task,
                      int64_t length) {
    const Context& context = call.context();
    const int64_t before = call.Has(past) ? call.In(past).dim(2) : 0, count = fresh.dim(2);
    const bool aligned = std::ranges::count(task.offsets, before) == std::ssize(task.offsets);
    if (aligned && length == before + count) return ExtendCache(call, past, fresh, present);

    // A past that has room, and that nobody else sees, is written in place.
    const Tensor earlier = call.Has(past) ? call.Take(past).tensor() : Tensor();
    const bool in_place = before >= length && earlier && earlier.Exclusive() && earlier.dense();
    const Shape shape = {fresh.dim(0), fresh.dim(1), std::max(before, length), fresh.dim(3)};
    const Tensor whole = in_place              ? earlier
                         : call.Wants(present) ? call.Out(present)
                                               : call.Temporary(fresh.type(), shape);
    if (!in_place) Zero(context, whole);
    for (int64_t entry = 0; entry < fresh.dim(0); ++entry) {
      const auto rows = [&](const Tensor& of, int64_t first, int64_t number) {
        return of.Sliced(0, entry, 1).Sliced(2, first, number);
      };
      const int64_t start = count == 0 ? task.key_counts[entry] : task.offsets[entry];
      const int64_t fitting = std::min(count, shape[2] - start);
      if (!in_place && start > 0) Copy(context, rows(earlier, 0, start), rows(whole, 0, start));
      if (fitting > 0) Copy(context, rows(fresh, 0, fitting), rows(whole, start, fitting));
    }
    call.Set(present, whole);
    return whole.Sliced(2, 0, length);
  }

  void Run(Call& call) const {
    AttentionTask task = settings;
    if (call.Has(kKey)) {
      task.query = SplitHeads(call.In(kQuery), heads);
      task.key = SplitHeads(call.In(kKey), key_heads);
      task.value = SplitHeads(call.In(kValue), key_heads);
    } else {
      const Tensor all = SplitHeads(call.In(kQuery), heads + 2 * key_heads);
      task.query = all.Sliced(1, 0, heads);
      task.key = all.Sliced(1, heads, key_heads);
      task.value = all.Sliced(1, heads + key_heads, key_heads);
    }
    const int64_t length = ToInteger(call.In(kTotalLength));
    Locate(call, length, task);
    if (rotates) Turn(call, Positions(call, task, length), task);
    task.key = Store(call, kPastKey, task.key, kPresentKey, task, length);
    task.value = Store(call, kPastValue, task.value, kPresentValue, task, length);
    if (call.Has(kScoreBias)) task.mask = call.In(kScoreBias).Sliced(3, 0, length);
    if (call.Has(kSinks) || smooth)
      task.sinks = call.Has(kSinks) ? call.In(kSinks) : Tensor::Scalar(0.0F).BroadcastTo({heads});
    const Tensor scores = call.Wants(kScores) ? call.Out(kScores) : Tensor();
    call.Set(kResult, PackHeads(Attend(call.context(), task, stage, scores)));
  }
};

}  // namespace

Operators GroupQueryOps() {
  static constexpr Operator kOperators[] = {
      Define<GroupQueryAttention>("com.microsoft:GroupQueryAttention",
                                  {.inputs = {1, 17}, .outputs = {1, 4}, .strided = 0b100'0001'1111}),
  };
  return kOperators;
}

}  // namespace ortolan
