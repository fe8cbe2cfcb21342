// The standard's attention operators, and those that the portable fusions make.

#include <algorithm>
#include <limits>

#include "ops/attention/heads.h"
#include "ops/attention/places.h"
#include "ops/attention/rotary.h"
#include "ops/shape/layout.h"
#include "providers/cuda/ops/attend.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

AttentionTask SettingsOf(const Attributes& attributes) {
  AttentionTask task;
  if (attributes.Has("scale")) task.scale = attributes.Float("scale");
  if (attributes.Flag("is_causal")) task.keys_after = 0;
  return task;
}

struct Attention : DeviceCode, AttentionPlaces {
  int64_t heads, key_heads;
  AttentionTask settings;

  explicit Attention(const Node& node)
      : heads(node.attributes.Int("q_num_heads", 0)),
        key_heads(node.attributes.Int("kv_num_heads", 0)),
        settings(SettingsOf(node.attributes)) {
    settings.softcap = node.attributes.Float("softcap", 0);
    settings.keys_before = node.attributes.Int("left_window_size", -1);
    if (settings.keys_after != 0) settings.keys_after = node.attributes.Int("right_window_size", -1);
    Require(!node.Wants(kScores), "its CUDA kernels do not give the scores");
    Require(node.In(kValue)->info.type == node.In(kQuery)->info.type, "its CUDA kernels need V of the type of Q");
  }

  // A mask that is too short hides the keys past its end.
  static Tensor Padded(Step& step, const Tensor& mask, int64_t keys) {
    if (mask.rank() == 0 || mask.dim(-1) >= keys) return mask;
    const bool flags = mask.type() == DataType::kBool;
    Shape shape = mask.shape();
    shape.back() = keys;
    Tensor padded = step.Temporary(flags ? DataType::kBool : DataType::kFloat32, shape);
    Fill(step.stream(), flags ? 0 : -std::numeric_limits<double>::infinity(), padded);
    Copy(step.stream(), mask, padded.Sliced(-1, 0, mask.dim(-1)));
    return padded;
  }

  static void CountKeys(Step& step, AttentionTask& task) {
    std::vector<int64_t> counts = ToIntegers(step.In(kKeyCounts));
    for (int64_t& count : counts) {
      Require(count >= 0, "nonpad_kv_seqlen cannot hold a negative length, got {}", count);
      count = std::min(count, kMaxElements);
    }
    Stream& stream = step.stream();
    task.key_counts = stream.Upload(Tensor::Vector(counts), stream.arena());
    task.offsets = Map(stream, ScalarOp::kSubtract, {task.key_counts, Tensor::Scalar(task.query.dim(2))});
  }

  void Run(Step& step) const override {
    AttentionTask task = settings;
    task.query = SplitHeads(step.In(kQuery), heads);
    task.key = ExtendCache(step, kPastKey, SplitHeads(step.In(kKey), key_heads), kPresentKey);
    task.value = ExtendCache(step, kPastValue, SplitHeads(step.In(kValue), key_heads), kPresentValue);
    if (step.Has(kMask)) task.mask = Padded(step, step.In(kMask), task.key.dim(2));
    if (step.Has(kPastKey)) task.offset = step.In(kPastKey).dim(2);
    if (step.Has(kKeyCounts)) CountKeys(step, task);
    const Tensor result = Attend(step, task);
    step.Set(kResult, step.In(kQuery).rank() == 3 ? PackHeads(result) : result);
  }
};

// Its keys come as columns, and broadcast as in MatMul, unless they are `grouped`.
struct FusedAttention : DeviceCode {
  AttentionTask settings;
  bool grouped;

  FusedAttention(const Node& node, bool grouped) : settings(SettingsOf(node.attributes)), grouped(grouped) {
    settings.zero_when_all_masked = node.attributes.Flag("zero_when_all_masked");
    settings.zero_when_nan = node.attributes.Flag("zero_when_nan");
  }

  static void Broadcast(AttentionTask& task) {
    while (task.query.rank() < 4) task.query = WithNewAxis(task.query, 0);
    const int64_t batch = task.query.dim(0), heads = task.query.dim(1), keys = task.key.dim(-1);
    task.key = task.key.BroadcastTo({batch, heads, task.query.dim(3), keys}).Permuted(Shape{0, 1, 3, 2});
    task.value = task.value.BroadcastTo({batch, heads, keys, task.value.dim(-1)});
    if (task.key.stride(1) != 0 || task.value.stride(1) != 0) return;
    task.key = task.key.Sliced(1, 0, 1);
    task.value = task.value.Sliced(1, 0, 1);
  }

  void Run(Step& step) const override {
    AttentionTask task = settings;
    task.query = step.In(0);
    task.key = step.In(1);
    task.value = step.In(2);
    task.mask = step.Optional(3);
    if (!grouped) Broadcast(task);
    step.Set(0, Attend(step, task).ViewAs(step.OutShape(0)));
  }
};

struct RotateHalves : DeviceCode {
  void Run(Step& step) const override {
    step.Set(0, Rotate(step, step.In(0), step.In(0).dim(3) / 2, false, step.In(1), step.In(2)));
  }
};

struct RotaryEmbedding : DeviceCode {
  int64_t heads, turned;
  bool interleaved;
  size_t cosines, positions;

  RotaryEmbedding(const Node& node, bool microsoft)
      : heads(node.attributes.Int("num_heads", 0)),
        turned(node.attributes.Int("rotary_embedding_dim", 0)),
        interleaved(node.attributes.Flag("interleaved")),
        cosines(microsoft ? 2 : 1),
        positions(microsoft ? 1 : 3) {
    if (microsoft && turned == 0) heads = 0;
  }

  void Run(Step& step) const override {
    const int64_t pairs = turned > 0 ? turned / 2 : step.In(cosines).dim(-1);
    const bool counted = heads > 0 || turned > 0 || pairs == 0;
    const Tensor x = SplitHeads(step.In(0), counted ? heads : std::max<int64_t>(step.In(0).dim(-1) / pairs / 2, 1));
    Tensor places = step.Optional(positions);
    if (places && places.rank() < 2) places = PositionsFrom(step, places, x.dim(2));
    const auto angles = [&](size_t input) {
      return places ? AnglesAt(step, WithRowsOf(step.In(input), pairs), places) : WithNewAxis(step.In(input), 1);
    };
    const Tensor y = Rotate(step, x, pairs, interleaved, angles(cosines), angles(cosines + 1));
    step.Set(0, step.In(0).rank() == 3 ? PackHeads(y) : y);
  }
};

}  // namespace

DeviceOperators AttentionOperators() {
  constexpr Needs kFloats = {.floats = true};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Attention>("Attention", {.floats = true, .heavy = true, .on_host = 1 << Attention::kKeyCounts}),
      Implement<FusedAttention, false>("ortolan:Attention", kHeavy),
      Implement<FusedAttention, true>("ortolan:GroupedAttention", {.floats = true, .on_host = ~0b1111U}),
      Implement<RotateHalves>("ortolan:RotateHalves", kFloats),
      Implement<RotaryEmbedding, false>("RotaryEmbedding", kFloats),
      Implement<RotaryEmbedding, true>("com.microsoft:RotaryEmbedding", kFloats),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
