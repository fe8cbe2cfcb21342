// Attention that holds all scores in memory. It serves what the fused kernel cannot do: float64, attention sinks, and
// operators that output or modify the scores.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/elementwise/vector_math.h"
#include "ops/attention/attend.h"
#include "ops/attention/heads.h"
#include "ops/common/tensors.h"
#include "ops/linear/matmul.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// Multiplies each head of `a` by the head of `b` that serves it.
Tensor MultiplyHeads(const Context& context, const Tensor& a, const Tensor& b) {
  const int64_t batch = a.dim(0), groups = b.dim(1), members = a.dim(1) / groups, rows = a.dim(2);
  Tensor product(a.type(), {batch, a.dim(1), rows, b.dim(3)}, context.memory());
  if (product.size() == 0) return product;
  MultiplyMatrices(context, Reshaped(context, a, {batch, groups, members, rows, a.dim(3)}),
                   WithNewAxis(Converted(context, b, a.type()), 2),
                   product.ViewAs({batch, groups, members, rows, b.dim(3)}));
  return product;
}

void Apply(ScalarOp kind, std::span<float> row) {
  Kernels<VectorMath>().activate({kind}, row.data(), row.data(), std::ssize(row));
}

void Apply(ScalarOp kind, std::span<double> row) {
  for (double& x : row) x = kind == ScalarOp::kExp ? std::exp(x) : std::tanh(x);
}

struct Place {
  int64_t batch, head, query;
};

template <class T>
class Steps {
 public:
  Steps(const Context& context, const AttentionTask& task, const Tensor& scores) : task_(task) {
    if (task.mask) mask_ = AdditiveMask(context, task.mask, scores.type()).BroadcastTo(scores.shape());
    if (task.sinks) sinks_ = Converted(context, Dense(context, task.sinks), scores.type());
  }

  void Take(ScoreStage stage, const Place& place, std::span<T> row) const {
    switch (stage) {
      case ScoreStage::kProduct: return Scale(row, task_.scale ? *task_.scale : DefaultScale());
      case ScoreStage::kCapped: return Cap(row);
      case ScoreStage::kMasked: return Mask(place, row);
      case ScoreStage::kWeights: return Weigh(place, row);
    }
  }

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  T DefaultScale() const { return 1 / std::sqrt(static_cast<T>(std::max<int64_t>(task_.query.dim(3), 1))); }

  static void Scale(std::span<T> row, T factor) {
    for (T& score : row) score *= factor;
  }

  void Cap(std::span<T> row) const {
    if (!(task_.softcap > 0)) return;
    Scale(row, 1 / static_cast<T>(task_.softcap));
    Apply(ScalarOp::kTanh, row);
    Scale(row, task_.softcap);
  }

  void Mask(const Place& place, std::span<T> row) const {
    if (mask_) {
      const Shape& strides = mask_.strides();
      const T* added = mask_.data<T>() + place.batch * strides[0] + place.head * strides[1] + place.query * strides[2];
      for (int64_t key = 0; key < std::ssize(row); ++key) row[key] += added[key * strides[3]];
    }
    using Wide = __int128;  // Offsets and bounds come from the caller, and may be anything.
    const Wide position = Wide{place.query} + (task_.offsets.empty() ? 0 : task_.offsets[place.batch]);
    const auto hide = [&](Wide begin, Wide end) {
      const auto at = [&](Wide key) {
        return row.begin() + static_cast<int64_t>(std::clamp<Wide>(key, 0, row.size()));
      };
      std::fill(at(begin), at(end), kHidden);
    };
    if (task_.keys_before >= 0) hide(0, position - task_.keys_before);
    if (task_.keys_after >= 0) hide(position + task_.keys_after + 1, row.size());
    if (!task_.key_counts.empty()) hide(task_.key_counts[place.batch], row.size());
  }

  void Weigh(const Place& place, std::span<T> row) const {
    const T sink = sinks_ ? sinks_.data<T>()[place.head] : kHidden;
    T most = std::max(sink, std::numeric_limits<T>::lowest());
    for (const T score : row) most = std::max(most, score);
    for (T& score : row) score -= most;
    Apply(ScalarOp::kExp, row);
    double sum = std::exp(sink - most);
    for (const T weight : row) sum += weight;
    if (sum != 0 || !task_.zero_when_all_masked) Scale(row, static_cast<T>(1 / sum));
  }

  const AttentionTask& task_;
  Tensor mask_, sinks_;
};

}  // namespace

Tensor AttendThroughScores(const Context& context, const AttentionTask& task, ScoreVisitor visit) {
  const DataType type = task.query.type() == DataType::kFloat64 ? DataType::kFloat64 : DataType::kFloat32;
  Tensor scores = MultiplyHeads(context, Converted(context, task.query, type), task.key.Permuted(Shape{0, 1, 3, 2}));
  const int64_t heads = scores.dim(1), queries = scores.dim(2), keys = scores.dim(3);
  Dispatch<float, double>(type, [&]<class T> {
    const Steps<T> steps(context, task, scores);
    using enum ScoreStage;
    for (const ScoreStage stage : {kProduct, kCapped, kMasked, kWeights}) {
      if (scores.size() == 0) break;
      context.ParallelFor(scores.size() / keys, 20 + 2 * static_cast<double>(keys), [&](Chunk chunk) {
        for (int64_t row = chunk.begin; row < chunk.end; ++row) {
          steps.Take(stage, {row / queries / heads, row / queries % heads, row % queries},
                     scores.values<T>().subspan(row * keys, keys));
        }
      });
      visit(stage, scores);
    }
  });
  return DenseInOrder(context, MultiplyHeads(context, scores, task.value), kTokensOutermost);
}

}  // namespace ortolan
