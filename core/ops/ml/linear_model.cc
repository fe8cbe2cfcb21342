#include "ops/ml/linear_model.h"

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/gemm/gemm.h"
#include "ops/common/weights.h"
#include "ops/linear/float_weights.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

Tensor PackRows(const Context& context, const Tensor& weights, int64_t targets) {
  Require(targets > 0 && weights.size() > 0 && weights.size() % targets == 0,
          "its {} weights do not make {} rows of equal length", weights.size(), targets);
  const Tensor rows = weights.ViewAs({targets, weights.size() / targets});
  // Packing pads the targets to a whole vector, which is wasteful when there are few targets and many features.
  constexpr int64_t kFewTargets = 4, kLongRow = 64;
  return targets <= kFewTargets && rows.dim(1) >= kLongRow * targets ? rows
                                                                     : PackFloat32(context, rows.Permuted(Shape{1, 0}));
}

bool IsPacked(const Tensor& weights) { return weights.type() != DataType::kFloat32; }

}  // namespace

LinearModel::LinearModel(const Attributes& attributes, std::string_view name, int64_t targets,
                         std::vector<float> intercepts)
    : targets_(targets), intercepts_(std::move(intercepts)) {
  weights_ =
      DerivedFromList(attributes, name, Format("pack {} rows of", targets),
                      [&](const Context& context, const Tensor& list) { return PackRows(context, list, targets); });
  features_ = IsPacked(weights_) ? AsPacked<MatrixLayout>(weights_).layout.depth : weights_.dim(1);
  Require(intercepts_.empty() || std::ssize(intercepts_) == targets, "has {} intercepts for {} targets",
          intercepts_.size(), targets);
}

void LinearModel::Evaluate(const Context& context, const Tensor& x, float* y) const {
  const float* rows = x.data<float>();
  const float* intercepts = intercepts_.empty() ? nullptr : intercepts_.data();
  if (IsPacked(weights_)) {
    return Gemm(context, {rows, x.dim(0), features_, features_}, AsPacked<MatrixLayout>(weights_), y, targets_,
                {.bias = intercepts});
  }
  const float* weights = weights_.data<float>();
  const auto dot = Kernels<VectorMath>().dot;
  context.ParallelFor(x.dim(0), 0.25 * static_cast<double>(weights_.size()), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      for (int64_t target = 0; target < targets_; ++target) {
        const float product = dot(rows + row * features_, weights + target * features_, features_);
        y[row * targets_ + target] = product + (intercepts != nullptr ? intercepts[target] : 0);
      }
    }
  });
}

}  // namespace ortolan
