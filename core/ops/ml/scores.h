#pragma once

// From raw scores to what a model answers. Where the standard is vague, this follows onnxruntime.

#include <cstdint>

#include "graph/attributes.h"
#include "graph/call.h"

namespace ortolan {

enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform ReadPostTransform(const Attributes& attributes);

// In place, on a dense matrix of float32 or float64. A single column only ever takes the probit.
void TransformScores(const Context& context, PostTransform transform, Tensor scores);

// How a binary classifier with one score gives the first class its own, when the transform is not logistic.
enum class Counterpart : uint8_t { kNegative, kComplement };

// Fills the [rows, 2] of `pairs` from a score for the second class.
void PairScores(const Context& context, PostTransform transform, Counterpart counterpart, const float* scores,
                Tensor pairs);

// The labels of a classifier, which writes them to its output 0.
class ClassLabels {
 public:
  explicit ClassLabels(const Attributes& attributes);

  DataType type() const { return labels_.type(); }
  int64_t size() const { return labels_.size(); }
  const Tensor& tensor() const { return labels_; }

  // The first of the best in each row of the dense [rows, size()].
  void WriteBest(Call& call, const float* scores) const;
  // The second label where a score is above the threshold, and else the first.
  void WriteEither(Call& call, const float* scores, int64_t stride, float threshold) const;

 private:
  Tensor labels_;
};

}  // namespace ortolan
