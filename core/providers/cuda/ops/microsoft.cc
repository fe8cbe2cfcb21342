// onnxruntime's attention operators.

#include <algorithm>

#include "ops/attention/heads.h"
#include "ops/attention/places.h"
#include "ops/shape/layout.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/ops/attend.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

AttentionTask WithScale(const Attributes& attributes) {
  AttentionTask task;
  if (attributes.Float("scale", 0) != 0) task.scale = attributes.Float("scale");
  return task;
}

struct MultiHeadAttention : DeviceCode, AttentionOutputs {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPadding = 4,
    kScoreBias,
    kPastKey,
    kPastValue,
    kKeyBuffer,
    kValueBuffer
  };

  int64_t heads;
  AttentionTask settings;
  float hidden_score;
  bool causal;

  explicit MultiHeadAttention(const Node& node)
      : heads(node.attributes.Int("num_heads")),
        settings(WithScale(node.attributes)),
        hidden_score(node.attributes.Float("mask_filter_value", -10000)),
        causal(node.attributes.Flag("unidirectional")) {
    Require(!node.Wants(kScores), "its CUDA kernels do not give the scores");
  }

  // Whether each query may see each key, or no tensor where all are treated alike.
  static Tensor Seen(Step& step, int64_t batch, int64_t keys) {
    Stream& stream = step.stream();
    const Tensor mask = Converted(stream, step.In(kPadding), DataType::kInt64);
    if (mask.rank() == 2 && mask.dim(1) <= 1) return {};
    if (mask.rank() > 1) {
      const Shape shape = {mask.dim(0), 1, mask.rank() == 3 ? mask.dim(1) : 1, mask.dim(-1)};
      return Map(stream, ScalarOp::kLess, {Tensor::Scalar(int64_t{0}), mask}).ViewAs(shape);
    }
    const auto bounds = [&](int64_t first) { return mask.Sliced(0, first, batch).ViewAs({batch, 1, 1, 1}); };
    const Tensor numbers = CountTo(stream, keys);
    Tensor before_end = Map(stream, ScalarOp::kLess, {numbers, bounds(0)});
    if (mask.size() != 2 * batch) return before_end;
    return Map(stream, ScalarOp::kMin, {before_end, Map(stream, ScalarOp::kLessOrEqual, {bounds(batch), numbers})});
  }

  Tensor Mask(Step& step, int64_t batch, int64_t keys) const {
    Stream& stream = step.stream();
    const Tensor seen = step.Has(kPadding) ? Seen(step, batch, keys) : Tensor();
    if (!seen) return step.Optional(kScoreBias);
    Tensor padding = Map(stream, ScalarOp::kSelect, {Tensor::Scalar(0.0F), Tensor::Scalar(hidden_score), seen});
    if (!step.Has(kScoreBias)) return padding;
    return Map(stream, ScalarOp::kAdd, {padding, Converted(stream, step.In(kScoreBias), DataType::kFloat32)});
  }

  // With a buffer, of which the past is the start, the present is that buffer with the fresh tokens.
  Tensor Cached(Step& step, size_t input, size_t past, size_t buffer, size_t present) const {
    const Tensor fresh = SplitHeads(step.In(input), heads);
    if (!step.Has(buffer)) return ExtendCache(step, past, fresh, present);
    const Tensor whole = step.Out(present);
    const int64_t before = step.In(past).dim(2);
    if (whole.raw() != step.In(buffer).raw()) Copy(step.stream(), step.In(buffer), whole);
    Copy(step.stream(), fresh, whole.Sliced(2, before, fresh.dim(2)));
    return whole.Sliced(2, 0, before + fresh.dim(2));
  }

  void Run(Step& step) const override {
    AttentionTask task = settings;
    task.query = SplitHeads(step.In(kQuery), heads);
    task.key = Cached(step, kKey, kPastKey, kKeyBuffer, kPresentKey);
    task.value = Cached(step, kValue, kPastValue, kValueBuffer, kPresentValue);
    task.mask = Mask(step, task.query.dim(0), task.key.dim(2));
    if (causal && task.query.dim(2) > 1) task.keys_after = 0;
    if (step.Has(kPastKey)) task.offset = step.In(kPastKey).dim(2);
    step.Set(kResult, PackHeads(Attend(step, task)));
  }
};

// The lengths of the sequences stay on the device, so that a step never waits for the one before.
struct GroupQueryAttention : DeviceCode, GroupQueryPlaces {
  int64_t heads, key_heads;
  AttentionTask settings;
  bool rotates, interleaved;

  explicit GroupQueryAttention(const Node& node)
      : heads(node.attributes.Int("num_heads")),
        key_heads(node.attributes.Int("kv_num_heads")),
        settings(WithScale(node.attributes)),
        rotates(node.attributes.Flag("do_rotary")),
        interleaved(node.attributes.Flag("rotary_interleaved")) {
    const Attributes& attributes = node.attributes;
    settings.softcap = attributes.Float("softcap", 0);
    if (const int64_t window = attributes.Int("local_window_size", -1); window > 0) settings.keys_before = window - 1;
    if (attributes.Flag("causal", true)) settings.keys_after = 0;
    Require(!node.Wants(kScores), "its CUDA kernels do not give the scores");
    Require(node.InputCount() <= kSinks && attributes.Int("smooth_softmax", -1) != 1 &&
                !attributes.Flag("sliding_window_cache"),
            "its CUDA kernels have no sinks, no query_seqlens, and no quantised or sliding cache");
  }

  // Sets where each sequence's queries start, and where its keys end.
  static void Locate(Step& step, int64_t length, AttentionTask& task) {
    Stream& stream = step.stream();
    const int64_t batch = task.query.dim(0);
    const Tensor lasts = Dense(stream, Converted(stream, step.In(kLastPositions), DataType::kInt64));
    task.offsets = step.Temporary(DataType::kInt64, {batch});
    task.key_counts = step.Temporary(DataType::kInt64, {batch});
    const FaultSite outside_total = step.Watch([](const Fault& fault, Quoted) {
      Refuse("seqlens_k holds {}, but total_sequence_length is {}", fault.value, fault.limit);
    });
    const FaultSite outside_past = step.Watch([](const Fault& fault, Quoted) {
      Refuse("seqlens_k implies {} earlier tokens, but the past holds {}", fault.value, fault.limit);
    });
    stream.Start(LocateProblem{lasts.data<int64_t>(), task.offsets.data<int64_t>(), task.key_counts.data<int64_t>(),
                               batch, task.query.dim(2), task.key.dim(2),
                               step.Has(kPastKey) ? step.In(kPastKey).dim(2) : 0, length, outside_total, outside_past});
  }

  static Tensor Positions(Step& step, const AttentionTask& task, int64_t length) {
    const int64_t queries = task.query.dim(2);
    if (!step.Has(kPositions)) return PositionsFrom(step, task.offsets, queries);
    const Tensor& given = step.In(kPositions);
    // A first prompt counts on from the first position alone.
    if (queries != length || given.size() == 0) return given.Sliced(1, 0, queries);
    return PositionsFrom(step, given.Sliced(0, 0, 1).Sliced(1, 0, 1), queries);
  }

  void Turn(Step& step, const Tensor& positions, AttentionTask& task) const {
    const Tensor cosines = AnglesAt(step, step.In(kCosines), positions),
                 sines = AnglesAt(step, step.In(kSines), positions);
    for (Tensor* x : {&task.query, &task.key}) *x = Rotate(step, *x, cosines.dim(-1), interleaved, cosines, sines);
  }

  static Tensor Store(Step& step, const AttentionTask& task, const Tensor& given, int64_t length, size_t past,
                      size_t present) {
    const Tensor fresh = Converted(step.stream(), given, step.Has(past) ? step.In(past).type() : given.type());
    const bool has_past = step.Has(past) && step.In(past).size() > 0;
    const int64_t rows = std::max(length, step.Has(past) ? step.In(past).dim(2) : 0);
    const Tensor whole = step.Wants(present)
                             ? step.Out(present)
                             : step.Temporary(fresh.type(), {fresh.dim(0), fresh.dim(1), rows, fresh.dim(3)});
    const Tensor& starts = fresh.dim(2) == 0 ? task.key_counts : task.offsets;
    step.stream().Start(StoreProblem{fresh.type(), has_past ? HeadsOf(step.In(past)) : Heads(), HeadsOf(fresh),
                                     HeadsOf(whole), fresh.dim(0), fresh.dim(1), fresh.dim(3), fresh.dim(2), length,
                                     rows, starts.data<int64_t>(), task.key_counts.data<int64_t>()});
    return whole.Sliced(2, 0, length);
  }

  void Run(Step& step) const override {
    AttentionTask task = settings;
    if (step.Has(kKey)) {
      task.query = SplitHeads(step.In(kQuery), heads);
      task.key = SplitHeads(step.In(kKey), key_heads);
      task.value = SplitHeads(step.In(kValue), key_heads);
    } else {
      const Tensor all = SplitHeads(step.In(kQuery), heads + 2 * key_heads);
      task.query = all.Sliced(1, 0, heads);
      task.key = all.Sliced(1, heads, key_heads);
      task.value = all.Sliced(1, heads + key_heads, key_heads);
    }
    const int64_t length = ToInteger(step.In(kTotalLength));
    Locate(step, length, task);
    if (rotates) Turn(step, Positions(step, task, length), task);
    task.key = Store(step, task, task.key, length, kPastKey, kPresentKey);
    task.value = Store(step, task, task.value, length, kPastValue, kPresentValue);
    if (step.Has(kScoreBias)) task.mask = step.In(kScoreBias).Sliced(3, 0, length);
    step.Set(kResult, PackHeads(Attend(step, task)));
  }
};

}  // namespace

DeviceOperators MicrosoftOperators() {
  static constexpr DeviceOperator kOperators[] = {
      Implement<MultiHeadAttention>("com.microsoft:MultiHeadAttention", kHeavy),
      Implement<MultiHeadAttention>(
          kBufferedAttention,
          {.floats = true, .caches = 0b11 << MultiHeadAttention::kKeyBuffer, .first_cache_output = 1}),
      Implement<GroupQueryAttention>("com.microsoft:GroupQueryAttention",
                                     {.floats = true,
                                      .heavy = true,
                                      .on_host = 1 << GroupQueryAttention::kTotalLength,
                                      .caches = 0b11 << GroupQueryAttention::kPastKey,
                                      .first_cache_output = 1}),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
