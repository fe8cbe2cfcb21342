#include "ops/ml/linear_model.h"

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"

namespace ortolan {

LinearModel::LinearModel(std::vector<float> weights, int64_t targets, std::vector<float> intercepts)
    : targets_(targets), intercepts_(std::move(intercepts)) {
  Require(targets > 0 && !weights.empty() && std::ssize(weights) % targets == 0,
          "its {} weights do not make {} rows of equal length", weights.size(), targets);
  Require(intercepts_.empty() || std::ssize(intercepts_) == targets, "has {} intercepts for {} targets",
          intercepts_.size(), targets);
  features_ = std::ssize(weights) / targets;
  // Packing pads the targets to a whole vector, which is wasteful when there are few targets and many features.
  constexpr int64_t kFewTargets = 4, kLongRow = 64;
  if (targets <= kFewTargets && features_ >= kLongRow * targets) {
    weights_ = std::move(weights);
  } else {
    packed_.emplace(Context(), MatrixView{weights.data(), features_, targets, 1, features_},
                    MatrixLayout(features_, targets));
  }
}

void LinearModel::Evaluate(const Context& context, const Tensor& x, float* y) const {
  const float* rows = x.data<float>();
  const float* intercepts = intercepts_.empty() ? nullptr : intercepts_.data();
  if (packed_)
    return Gemm(context, {rows, x.dim(0), features_, features_}, *packed_, y, targets_, {.bias = intercepts});
  const auto dot = Kernels<VectorMath>().dot;
  context.ParallelFor(x.dim(0), 0.25 * static_cast<double>(weights_.size()), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      for (int64_t target = 0; target < targets_; ++target) {
        const float product = dot(rows + row * features_, &weights_[target * features_], features_);
        y[row * targets_ + target] = product + (intercepts != nullptr ? intercepts[target] : 0);
      }
    }
  });
}

}  // namespace ortolan
