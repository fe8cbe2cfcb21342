#pragma once

// Turns raw scores into a model's labels and probabilities. Where the standard is vague, this follows onnxruntime.

#include <cstdint>

#include "graph/attributes.h"
#include "graph/call.h"

namespace ortolan {

enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform ReadPostTransform(const Attributes& attributes);

// In place, on a dense matrix of float32 or float64. A single column only ever takes the probit.
void TransformScores(const Context& context, PostTransform transform, Tensor scores);

// The meaning of a binary classifier's single score, which is that of its second class.
enum class BinaryScore : uint8_t { kMargin, kProbability };

// The logistic takes a margin and the probit a probability. With another transform, the score is as `otherwise` says.
BinaryScore BinaryScoreFor(PostTransform transform, BinaryScore otherwise);

// Fills the [rows, 2] of `pairs`: the first class has the negative of a margin, or the complement of a probability.
void PairScores(BinaryScore kind, const float* scores, Tensor pairs);

// The labels of a classifier, which writes them to its output 0.
class ClassLabels {
 public:
  explicit ClassLabels(const Attributes& attributes);

  DataType type() const { return labels_.type(); }
  int64_t size() const { return labels_.size(); }
  const Tensor& tensor() const { return labels_; }

  // Writes the label of the highest score in each row of the dense [rows, size()]. The first wins a tie.
  void WriteBest(Call& call, const float* scores) const;
  // Writes the labels likewise, and then transforms the scores.
  void Classify(Call& call, PostTransform transform, const Tensor& scores) const;
  // Writes the second label where its score is higher, and otherwise the first.
  void WriteEither(Call& call, BinaryScore kind, const float* scores, int64_t stride) const;

 private:
  Tensor labels_;
};

}  // namespace ortolan
