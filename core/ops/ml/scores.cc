#include "ops/ml/scores.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/norm/normalize.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

// Winitzki's approximation of the inverse error function, as the standard's reference and onnxruntime both have it.
double Probit(double probability) {
  constexpr double kA = 0.147;
  const double x = 2 * probability - 1, logarithm = std::log((1 - x) * (1 + x));
  const double middle = 2 / (std::numbers::pi * kA) + logarithm / 2;
  return std::copysign(std::sqrt(2 * (std::sqrt(middle * middle - logarithm / kA) - middle)), x);
}

template <class Real>
void TransformRow(PostTransform transform, std::span<Real> row) {
  if (transform == PostTransform::kProbit) {
    for (Real& score : row) score = static_cast<Real>(Probit(score));
  } else if (transform == PostTransform::kLogistic) {
    for (Real& score : row) score = 1 / (1 + std::exp(-score));
  } else {
    const Real highest = *std::max_element(row.begin(), row.end());
    Real sum = 0;
    for (Real& score : row) {
      const bool stays_zero = transform == PostTransform::kSoftmaxZero && std::abs(score) <= Real(1e-7);
      sum += score = stays_zero ? 0 : std::exp(score - highest);
    }
    for (Real& score : row) score /= sum;
  }
}

}  // namespace

PostTransform ReadPostTransform(const Attributes& attributes) {
  return attributes.Choice<PostTransform>("post_transform", "NONE",
                                          {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

void TransformScores(const Context& context, PostTransform transform, Tensor scores) {
  const int64_t rows = scores.dim(0), columns = scores.dim(1);
  if (transform == PostTransform::kNone || (columns == 1 && transform != PostTransform::kProbit)) return;
  if (scores.type() == DataType::kFloat32 && transform == PostTransform::kSoftmax) {
    Softmax(context, {scores.data<float>(), scores.data<float>(), rows, columns, 1});
  } else if (scores.type() == DataType::kFloat32 && transform == PostTransform::kLogistic) {
    context.ParallelFor(scores.size(), 1, [&](Chunk chunk) {
      float* run = scores.data<float>() + chunk.begin;
      Kernels<VectorMath>().activate({ScalarOp::kSigmoid}, run, run, chunk.size());
    });
  } else {
    context.ParallelFor(rows, 30 * static_cast<double>(columns), [&](Chunk chunk) {
      Dispatch<float, double>(scores.type(), [&]<class Real> {
        for (int64_t row = chunk.begin; row < chunk.end; ++row) {
          TransformRow(transform, scores.values<Real>().subspan(row * columns, columns));
        }
      });
    });
  }
}

BinaryScore BinaryScoreFor(PostTransform transform, BinaryScore otherwise) {
  if (transform == PostTransform::kLogistic) return BinaryScore::kMargin;
  return transform == PostTransform::kProbit ? BinaryScore::kProbability : otherwise;
}

void PairScores(BinaryScore kind, const float* scores, Tensor pairs) {
  const float total = kind == BinaryScore::kProbability ? 1.0F : -0.0F;
  float* y = pairs.data<float>();
  for (int64_t row = 0, rows = pairs.dim(0); row < rows; ++row) {
    y[2 * row] = total - scores[row];
    y[2 * row + 1] = scores[row];
  }
}

ClassLabels::ClassLabels(const Attributes& attributes)
    : labels_(FirstList(attributes, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"})) {
  Require(labels_.type() == DataType::kString || labels_.type() == DataType::kInt64,
          "needs class labels, as a list of strings or of integers");
}

void ClassLabels::WriteBest(Call& call, const float* scores) const {
  if (!call.Wants(0)) return;
  const Tensor y = call.Out(0);
  const Scratch<int64_t> best(call.context(), y.size());
  const int64_t classes = size();
  call.context().ParallelFor(y.size(), 2 * static_cast<double>(classes), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      const float* first = scores + row * classes;
      best.data()[row] = std::max_element(first, first + classes) - first;
    }
  });
  TakeItems(call.context(), labels_, best.data(), y);
}

void ClassLabels::Classify(Call& call, PostTransform transform, const Tensor& scores) const {
  // The label is chosen before the other transforms, which keep the order but may round unequal scores to equal ones.
  const bool reorders = transform == PostTransform::kSoftmaxZero;
  if (!reorders) WriteBest(call, scores.data<float>());
  TransformScores(call.context(), transform, scores);
  if (reorders) WriteBest(call, scores.data<float>());
}

void ClassLabels::WriteEither(Call& call, BinaryScore kind, const float* scores, int64_t stride) const {
  if (!call.Wants(0)) return;
  const float threshold = kind == BinaryScore::kProbability ? 0.5F : 0;
  const Tensor y = call.Out(0);
  const Scratch<int64_t> scratch(call.context(), y.size());
  int64_t* chosen = scratch.data();
  for (int64_t row = 0, rows = y.size(); row < rows; ++row) chosen[row] = scores[row * stride] > threshold;
  TakeItems(call.context(), labels_, chosen, y);
}

}  // namespace ortolan
