#include <algorithm>

#include "kernels/trees/forest.h"
#include "ops/common/family.h"
#include "ops/common/weights.h"
#include "ops/ml/scores.h"
#include "ops/ml/tables.h"
#include "ops/ml/tree_attributes.h"

namespace ortolan {
namespace {

Dim RowsFor(const Forest& forest, const Shapes& io) {
  const TableShape table = ShapeOfTable(io);
  Require(MayBeAtLeast(table.features, forest.features()), "needs at least {} features in each row, got {}",
          forest.features(), io.In(0));
  return table.rows;
}

// Fills `y`, which is dense. Only float64 features are compared and summed as such.
void Evaluate(const Context& context, const Forest& forest, const Tensor& features, Tensor y) {
  const DataType type = features.type() == DataType::kFloat64 ? DataType::kFloat64 : DataType::kFloat32;
  const Tensor x = AsTable(context, features, type);
  Tensor scores = y.type() == type ? y : Tensor(type, y.shape(), context.memory());
  Dispatch<float, double>(
      type, [&]<class Real> { forest.Evaluate(context, x.data<Real>(), x.dim(0), x.dim(1), scores.data<Real>()); });
  if (y.type() != type) ConvertInto(context, scores, y);
}

template <class Layout>
Tensor PackTrees(const Context& context, Trees trees, Layout layout) {
  Sections sections;
  static_cast<ForestLayout&>(layout) = PlanForest(std::move(trees), ActiveIsa(), sections);
  Tensor packed = AllocatePacked(context, layout);
  std::move(sections).MoveTo(PackedData<Layout>(packed));
  return packed;
}

struct TreeRegressor {
  enum Form : uint8_t { kIndexed, kWithIds };

  Form form;
  Tensor packed;
  Forest forest;
  PostTransform transform;

  TreeRegressor(const Attributes& attributes, Form form)
      : form(form),
        packed(DerivedFromAttributes(
            form == kIndexed ? "pack indexed trees" : "pack regression trees", attributes,
            [&](const Context& context) { return PackTrees(context, Read(attributes, form), ForestLayout()); })),
        forest(AsPacked<ForestLayout>(packed)),
        transform(form == kIndexed ? NumberedTransform(attributes) : ReadPostTransform(attributes)) {}

  static Trees Read(const Attributes& attributes, Form form) {
    return form == kIndexed ? ReadIndexedTrees(attributes)
                            : ReadTreesWithIds(attributes, "target_", attributes.Int("n_targets"));
  }

  static PostTransform NumberedTransform(const Attributes& attributes) {
    const int64_t number = attributes.Int("post_transform", 0);
    Require(number >= 0 && number <= 4, "\"post_transform\" is {}, which is outside 0..4", number);
    return static_cast<PostTransform>(number);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = form == kIndexed ? io.Type(0) : DataType::kFloat32;
    Require(IsFloat(io.Out(0).type), "needs floats, got {}", io.In(0));
    io.Out(0).shape = {RowsFor(forest, io), forest.targets()};
  }

  void Run(Call& call) const {
    const Tensor y = call.Out(0);
    Evaluate(call.context(), forest, call.In(0), y);
    TransformScores(call.context(), transform, y);
  }
};

// A classifier's trees, and what their votes show of a binary one.
struct ClassifierLayout : ForestLayout {
  int32_t only_second_voted = 0, votes_are_probabilities = 0;
};

// Exporters write a binary classifier with votes for only one class, usually the first, though the score is that of
// the second. Unless the transform says otherwise, the votes are probabilities if none is negative, and else margins.
Tensor PackClassifier(const Context& context, const Attributes& attributes, int64_t classes) {
  Trees trees = ReadTreesWithIds(attributes, "class_", classes);
  const uint32_t voted = trees.votes.size() > 0 ? trees.votes[0].target : 0;
  bool has_one_score = classes == 2 && trees.votes.size() > 0, no_vote_is_negative = true;
  for (size_t i = 0; has_one_score && i < trees.votes.size(); ++i) {
    has_one_score = trees.votes[i].target == voted;
    no_vote_is_negative &= trees.votes[i].weight >= 0;
  }
  ClassifierLayout layout = {};
  if (has_one_score) {
    layout.only_second_voted = static_cast<int32_t>(voted);
    layout.votes_are_probabilities = no_vote_is_negative ? 1 : 0;
    if (voted == 0 && trees.bases.size() < 2) {
      trees.targets = 1;
    } else if (!trees.bases.empty()) {
      trees.bases[1 - voted] = 0;
    }
  }
  return PackTrees(context, std::move(trees), layout);
}

class TreeClassifier {
 public:
  explicit TreeClassifier(const Attributes& attributes)
      : labels_(attributes),
        transform_(ReadPostTransform(attributes)),
        packed_(DerivedFromAttributes(
            "pack classification trees", attributes,
            [&](const Context& context) { return PackClassifier(context, attributes, labels_.size()); })),
        layout_(AsPacked<ClassifierLayout>(packed_).layout),
        forest_(Packed<ForestLayout>{layout_, PackedData<ClassifierLayout>(packed_)}) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = labels_.type();
    io.Out(1).type = DataType::kFloat32;
    const Dim rows = RowsFor(forest_, io);
    io.Out(0).shape = {rows};
    io.Out(1).shape = {rows, labels_.size()};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor y = call.Out(1);
    const BinaryScore kind = BinaryScoreFor(
        transform_, layout_.votes_are_probabilities != 0 ? BinaryScore::kProbability : BinaryScore::kMargin);
    if (forest_.targets() < labels_.size()) {
      const Tensor scores = call.Temporary(DataType::kFloat32, {y.dim(0), 1});
      Evaluate(context, forest_, call.In(0), scores);
      PairScores(kind, scores.data<float>(), y);
      labels_.WriteBest(call, y.data<float>());
      // As in onnxruntime, a single score takes no softmax.
      if (transform_ == PostTransform::kLogistic || transform_ == PostTransform::kProbit) {
        TransformScores(context, transform_, y);
      }
      return;
    }
    Evaluate(context, forest_, call.In(0), y);
    // The first column is then always 0, so the label comes from a threshold and not from comparing columns.
    if (layout_.only_second_voted != 0 && transform_ == PostTransform::kNone) {
      return labels_.WriteEither(call, kind, y.data<float>() + 1, 2);
    }
    labels_.Classify(call, transform_, y);
  }

 private:
  ClassLabels labels_;
  PostTransform transform_;
  Tensor packed_;
  ClassifierLayout layout_;
  Forest forest_;
};

}  // namespace

Operators TreeOps() {
  static constexpr Operator kOperators[] = {
      Define<TreeRegressor, TreeRegressor::kIndexed>("ai.onnx.ml:TreeEnsemble", {.widen = Widen::kFloats}),
      Define<TreeRegressor, TreeRegressor::kWithIds>("ai.onnx.ml:TreeEnsembleRegressor"),
      Define<TreeClassifier>("ai.onnx.ml:TreeEnsembleClassifier", {.outputs = 2}),
  };
  return kOperators;
}

}  // namespace ortolan
