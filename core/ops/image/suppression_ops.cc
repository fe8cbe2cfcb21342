#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads/pacer.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

// The boxes that are kept so far, side by side so that vectors test several at once.
class KeptBoxes {
 public:
  static constexpr int64_t kFloatsPerBox = 5;

  KeptBoxes(float* memory, int64_t capacity)
      : tops_(memory),
        lefts_(tops_ + capacity),
        bottoms_(lefts_ + capacity),
        rights_(bottoms_ + capacity),
        areas_(rights_ + capacity) {}

  int64_t size() const { return size_; }

  void Add(const Box& box) {
    tops_[size_] = box.top;
    lefts_[size_] = box.left;
    bottoms_[size_] = box.bottom;
    rights_[size_] = box.right;
    areas_[size_++] = box.area();
  }

  // Whether the intersection over union with any of them is above the threshold.
  bool Overlap(Box box, float threshold) const {
    constexpr int64_t kBlock = 32;
    int found = 0;
    for (int64_t first = 0; first < size_ && found == 0; first += kBlock) {
      for (int64_t i = first, end = std::min(size_, first + kBlock); i < end; ++i) {
        const Box kept = {tops_[i], lefts_[i], bottoms_[i], rights_[i]};
        const Box shared = {std::max(box.top, kept.top), std::max(box.left, kept.left),
                            std::min(box.bottom, kept.bottom), std::min(box.right, kept.right)};
        found |= static_cast<int>(shared.bottom > shared.top) & static_cast<int>(shared.right > shared.left) &
                 static_cast<int>(shared.area() / (box.area() + areas_[i] - shared.area()) > threshold);
      }
    }
    return found != 0;
  }

 private:
  float *tops_, *lefts_, *bottoms_, *rights_, *areas_;
  int64_t size_ = 0;
};

struct Candidate {
  float score;
  int64_t index;

  // Of equal scores, the first is the best.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

struct NonMaxSuppression {
  enum Input : uint8_t { kBoxes, kScores, kMostPerClass, kOverlapThreshold, kScoreThreshold };

  bool centered;

  explicit NonMaxSuppression(const Attributes& attributes) : centered(attributes.Flag("center_point_box")) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kInt64, Dims{Dim::UnknownSize(), 3}};
    Require(io.CommonType(kBoxes, kScores) != DataType::kFloat64, "needs float32 boxes and scores, got float64");
    const Dims& scores = io.Shape(kScores, 3);
    RequireShape(io, kBoxes, "the boxes", {scores[0], scores[2], 4});
  }

  Box Read(const float* box) const {
    if (centered) return {box[1] - box[3] / 2, box[0] - box[2] / 2, box[1] + box[3] / 2, box[0] + box[2] / 2};
    return {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[0], box[2]), std::max(box[1], box[3])};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const auto given = [&](size_t input) { return call.Has(input) && call.In(input).size() > 0; };
    const auto number = [&](size_t input) { return given(input) ? static_cast<float>(ToDouble(call.In(input))) : 0; };
    const float overlap = number(kOverlapThreshold), least_score = number(kScoreThreshold);
    const bool any_score = !given(kScoreThreshold);
    Require(overlap >= 0 && overlap <= 1, "iou_threshold must be from 0 to 1, got {}", overlap);
    const Tensor& scores = call.In(kScores);
    const int64_t classes = scores.dim(1), count = scores.dim(2);
    const int64_t most = given(kMostPerClass) ? std::clamp<int64_t>(ToInteger(call.In(kMostPerClass)), 0, count) : 0;
    const int64_t lists = most == 0 ? 0 : scores.dim(0) * classes;

    const Scratch<Candidate> heaps(context, lists > 0 ? count : 0, context.threads());
    const Scratch<float> kept_memory(context, lists > 0 ? KeptBoxes::kFloatsPerBox * most : 0, context.threads());
    const Scratch<int64_t> chosen(context, lists * most), lengths(context, lists);
    context.ParallelFor(lists, 100 + 10 * static_cast<double>(count), [&](Chunk chunk) {
      Pacer pacer(context);
      for (int64_t list = chunk.begin; list < chunk.end; ++list) {
        const float* boxes = call.In(kBoxes).data<float>() + list / classes * count * 4;
        const float* score = scores.data<float>() + list * count;
        Candidate *heap = heaps.data(chunk.thread), *end = heap;
        for (int64_t i = 0; i < count; ++i) {
          *end = {score[i], i};
          end += any_score ? !std::isnan(score[i]) : score[i] > least_score;
        }
        std::make_heap(heap, end);
        KeptBoxes kept(kept_memory.data(chunk.thread), most);
        for (; end != heap && kept.size() < most; std::pop_heap(heap, end--)) {
          pacer.Spend(1000 + 2 * kept.size());
          const Box box = Read(boxes + 4 * heap->index);
          if (kept.Overlap(box, overlap)) continue;
          chosen.data()[list * most + kept.size()] = heap->index;
          kept.Add(box);
        }
        lengths.data()[list] = kept.size();
      }
    });

    Tensor y = call.Out(0, {std::accumulate(lengths.data(), lengths.data() + lists, int64_t{0}), 3});
    int64_t* row = y.data<int64_t>();
    for (int64_t list = 0; list < lists; ++list) {
      for (int64_t i = 0; i < lengths.data()[list]; ++i) {
        *row++ = list / classes;
        *row++ = list % classes;
        *row++ = chosen.data()[list * most + i];
      }
    }
  }
};

}  // namespace

Operators SuppressionOps() {
  static constexpr Operator kOperators[] = {
      Define<NonMaxSuppression>("NonMaxSuppression", {.inputs = {2, 5}, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
