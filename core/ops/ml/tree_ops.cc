#include <algorithm>

#include "kernels/trees/forest.h"
#include "onnx/attribute_lists.h"
#include "ops/common/family.h"
#include "ops/common/weights.h"
#include "ops/ml/scores.h"
#include "ops/ml/tables.h"
#include "ops/ml/tree_attributes.h"
#include "ops/ml/tree_groups.h"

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

// A forest while its trees are being read.
struct ForestDraft {
  bool Add(Trees group) {
    for (const Vote& vote : group.votes) {
      lowest_voted = std::min(lowest_voted, vote.target);
      highest_voted = std::max(highest_voted, vote.target);
      no_vote_is_negative &= vote.weight >= 0;
    }
    votes_differ = !planner.Add(group);
    trees = {.targets = group.targets, .aggregate = group.aggregate, .bases = std::move(group.bases)};
    return !votes_differ;
  }

  template <class Layout>
  Tensor Pack(const Context& context, Layout layout) && {
    Sections sections;
    static_cast<ForestLayout&>(layout) = std::move(planner).Finish(trees, sections);
    *this = {};
    Tensor packed = AllocatePacked(context, layout);
    std::move(sections).MoveTo(PackedData<Layout>(packed));
    return packed;
  }

  ForestPlanner planner{ActiveIsa()};
  Trees trees;  // Has only what is common to all groups.
  int64_t lowest_voted = INT64_MAX, highest_voted = -1;
  bool no_vote_is_negative = true;
  bool votes_differ = false;  // Whether the planner has refused a group.
};

ForestDraft DraftOf(const Attributes& attributes, FunctionRef<bool(GroupVisitor)> for_each_group,
                    FunctionRef<Trees(const Attributes&)> read) {
  ForestDraft draft;
  const auto add = [&](const Attributes& group) { return draft.Add(read(group)); };
  if (for_each_group(add)) return draft;
  if (draft.votes_differ) {
    draft = {ForestPlanner(ActiveIsa(), /*may_hold_weights=*/false)};
    if (for_each_group(add)) return draft;
  }
  draft = {};
  Trees all = read(onnx::WithListsDecoded(attributes));
  draft.Add(std::move(all));
  return draft;
}

ForestDraft DraftWithIds(const Attributes& attributes, const std::string& vote_prefix, int64_t targets) {
  return DraftOf(
      attributes, [&](GroupVisitor visit) { return ForEachGroupWithIds(attributes, vote_prefix, visit); },
      [&](const Attributes& group) { return ReadTreesWithIds(group, vote_prefix, targets); });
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
            "pack regression trees", attributes,
            [&](const Context& context) { return Read(attributes, form).Pack(context, ForestLayout()); })),
        forest(AsPacked<ForestLayout>(packed)),
        transform(form == kIndexed ? NumberedTransform(attributes) : ReadPostTransform(attributes)) {}

  static ForestDraft Read(const Attributes& attributes, Form form) {
    if (form == kWithIds) return DraftWithIds(attributes, "target_", attributes.Int("n_targets"));
    return DraftOf(
        attributes, [&](GroupVisitor visit) { return ForEachIndexedGroup(attributes, visit); }, &ReadIndexedTrees);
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
  ForestDraft draft = DraftWithIds(attributes, "class_", classes);
  ClassifierLayout layout = {};
  if (classes == 2 && draft.lowest_voted == draft.highest_voted) {
    Trees& trees = draft.trees;
    const int64_t voted = draft.lowest_voted;
    layout.only_second_voted = static_cast<int32_t>(voted);
    layout.votes_are_probabilities = draft.no_vote_is_negative ? 1 : 0;
    if (voted == 0 && trees.bases.size() < 2) {
      trees.targets = 1;
    } else if (!trees.bases.empty()) {
      trees.bases[1 - voted] = 0;
    }
  }
  return std::move(draft).Pack(context, layout);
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
