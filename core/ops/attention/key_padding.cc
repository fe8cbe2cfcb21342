#include "ops/attention/key_padding.h"

#include <algorithm>

#include "graph/dim.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// No tensor where the padding hides nothing.
Tensor PaddingScores(const Context& context, const Tensor& padding, float hidden_score, int64_t batch, int64_t keys) {
  const Tensor mask = Converted(context, padding, DataType::kInt32);
  const std::span<const int32_t> given = mask.values<int32_t>();
  Tensor scores;
  if (mask.rank() == 1) {
    scores = Tensor(DataType::kFloat32, {batch, 1, 1, keys}, context.memory());
    auto* next = scores.data<float>();
    for (int64_t entry = 0; entry < batch; ++entry) {
      const int64_t start = mask.size() == 2 * batch ? given[batch + entry] : 0, end = given[entry];
      for (int64_t key = 0; key < keys; ++key) *next++ = key >= start && key < end ? 0 : hidden_score;
    }
  } else if (mask.rank() == 3 || mask.dim(1) > 1) {  // One flag for all keys would change no weight.
    const Shape shape = {mask.dim(0), 1, mask.rank() == 3 ? mask.dim(1) : 1, mask.dim(-1)};
    scores = Tensor(DataType::kFloat32, shape, context.memory());
    std::ranges::transform(given, scores.data<float>(), [&](int32_t flag) { return flag > 0 ? 0 : hidden_score; });
  }
  return scores && std::ranges::count(scores.values<float>(), 0.0F) < scores.size() ? scores : Tensor();
}

}  // namespace

Tensor MaskOfPadding(const Context& context, const Tensor& padding, const Tensor& bias, float hidden_score,
                     int64_t batch, int64_t keys) {
  Tensor scores = padding ? PaddingScores(context, padding, hidden_score, batch, keys) : Tensor();
  if (!bias) return scores;
  if (!scores) return bias;
  const Shape shape = *ToShape(Broadcast(ToDims(scores.shape()), ToDims(bias.shape())));
  const Tensor spread = Dense(context, scores.BroadcastTo(shape));
  Tensor sum(DataType::kFloat32, shape, context.memory());
  Copy(context, Converted(context, bias, DataType::kFloat32), sum);
  std::ranges::transform(sum.values<float>(), spread.values<float>(), sum.data<float>(), std::plus());
  return sum;
}

}  // namespace ortolan
