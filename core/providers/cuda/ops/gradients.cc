// Ortolan's own training operators, and the loss that classifiers are trained with.

#include "providers/cuda/kernels/gradients.h"

#include <numeric>

#include "ops/shape/layout.h"
#include "providers/cuda/ops/attend.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/indexing.h"
#include "providers/cuda/ops/multiply.h"
#include "providers/cuda/ops/reduce.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

// PyTorch's graphs reach these in float32, whatever the model's type.
struct InFloat32 : DeviceCode {
  explicit InFloat32(const Node& node) {
    Require(node.In(0)->info.type == DataType::kFloat32, "it has no CUDA kernel for {}", node.In(0)->info.type);
  }
};

Shape AxesUpTo(int64_t count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void SetSum(Step& step, size_t output, const Tensor& terms, const Shape& axes) {
  if (!step.Wants(output)) return;
  step.Set(output,
           Reshaped(step.stream(), Reduced(step.stream(), terms, axes, Statistic::kSum), step.OutShape(output)));
}

struct SoftmaxGrad : InFloat32 {
  bool logarithm;

  SoftmaxGrad(const Node& node, bool logarithm) : InFloat32(node), logarithm(logarithm) {}

  void Run(Step& step) const override {
    const Tensor dy = Dense(step.stream(), step.In(0)), y = Dense(step.stream(), step.In(1));
    step.stream().Start(SoftmaxGradientProblem{dy.data<float>(), y.data<float>(), step.Out(0).data<float>(),
                                               y.size() / y.dim(-1), y.dim(-1), logarithm});
  }
};

struct RowNormGrad : InFloat32 {
  using InFloat32::InFloat32;

  void Run(Step& step) const override {
    const auto dense = [&](size_t input) { return step.Has(input) ? Dense(step.stream(), step.In(input)) : Tensor(); };
    const Tensor dy = dense(0), x = dense(1), scale = dense(2), inverse_deviations = dense(3), means = dense(4);
    Tensor dx = step.Out(0), terms = step.Temporary(x.type(), x.shape());
    step.stream().Start(NormGradientProblem{dy.data<float>(), x.data<float>(), scale.data<float>(),
                                            means ? means.data<float>() : nullptr, inverse_deviations.data<float>(),
                                            dx.data<float>(), terms.data<float>(), inverse_deviations.size(),
                                            scale.size()});
    SetSum(step, 1, terms, AxesUpTo(x.rank() - scale.rank()));
    SetSum(step, 2, dy, AxesUpTo(x.rank() - scale.rank()));
  }
};

struct ChannelReduction : InFloat32 {
  bool each_image;

  explicit ChannelReduction(const Node& node) : InFloat32(node), each_image(node.attributes.Flag("each_image")) {}

  Shape AxesOf(const Tensor& x) const {
    Shape axes = AxesUpTo(x.rank());
    axes.erase(axes.begin() + 1);
    if (each_image) axes.erase(axes.begin());
    return axes;
  }
};

struct ChannelMoments : ChannelReduction {
  using ChannelReduction::ChannelReduction;

  void Run(Step& step) const override {
    const Moments moments = MomentsOf(step.stream(), step.In(0), AxesOf(step.In(0)));
    step.Set(0, moments.mean);
    step.Set(1, moments.variance);
  }
};

struct ChannelSums : ChannelReduction {
  using ChannelReduction::ChannelReduction;

  void Run(Step& step) const override {
    const Tensor &dy = step.In(0), terms = Map(step.stream(), ScalarOp::kSubtract, {step.In(1), step.In(2)});
    MapInto(step.stream(), {{ScalarOp::kMultiply}}, {terms, dy}, terms);
    SetSum(step, 0, dy, AxesOf(dy));
    SetSum(step, 1, terms, AxesOf(dy));
  }
};

struct EmbeddingGrad : InFloat32 {
  int64_t padding;

  explicit EmbeddingGrad(const Node& node) : InFloat32(node), padding(node.attributes.Int("padding_index", -1)) {}

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor table = step.Out(0), indices = Reshaped(stream, step.In(1), {step.In(1).size()});
    const FaultSite site = step.Watch([](const Fault& fault, Quoted) {
      Refuse("index {} is outside 0..{} of the table", fault.value, fault.limit - 1);
    });
    const PlacesProblem checks{.ignores = padding >= 0, .ignored = padding, .bad_index = site};
    Fill(stream, 0, table);
    ScatterInto(stream, ScatterProblem::kAdd, ElementPlaces(stream, checks, {table.dim(0)}, 0, indices), step.In(0),
                table);
  }
};

// A seed comes from the host as an argument, or from an earlier graph on the device.
void StartDropout(Stream& stream, const Tensor& seed, float ratio, int64_t row_length, const Tensor& x, Tensor y) {
  const Tensor on_device = Dense(stream, seed);
  stream.Start(
      DropoutProblem{on_device.data<int64_t>(), ratio, y.size(), row_length, x ? x.data<float>() : nullptr, y.raw()});
}

struct DropoutMask : DeviceCode {
  static constexpr int64_t kRowLength = 1024;

  float ratio;

  explicit DropoutMask(const Node& node) : ratio(node.attributes.Float("ratio", 0)) {}

  void Run(Step& step) const override { StartDropout(step.stream(), step.In(1), ratio, kRowLength, {}, step.Out(0)); }
};

// With dropout, and for the gradients, all weights are held in memory.
struct TrainingAttention : InFloat32 {
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kSeed, kGradient };

  float scale, ratio;
  bool causal;

  explicit TrainingAttention(const Node& node)
      : InFloat32(node),
        scale(node.attributes.Float("scale")),
        ratio(node.attributes.Float("ratio", 0)),
        causal(node.attributes.Flag("is_causal")) {}

  // Dense heads are one list of matrices for cuBLAS.
  AttentionTask TaskOf(const Step& step, bool dense) const {
    const auto heads = [&](Input input) { return dense ? Dense(step.stream(), step.In(input)) : step.In(input); };
    return {.query = heads(kQuery),
            .key = heads(kKey),
            .value = heads(kValue),
            .mask = step.Optional(kMask),
            .scale = scale,
            .keys_after = causal ? 0 : -1};
  }

  Tensor AfterDropout(const Step& step, const Tensor& x) const {
    if (ratio == 0) return x;
    Tensor y = step.Temporary(x.type(), x.shape());
    StartDropout(step.stream(), step.In(kSeed), ratio, x.dim(3), x, y);
    return y;
  }

  // Of the matrices of each head. `b` may have only the key heads.
  static Tensor Product(const Step& step, const Tensor& a, const Tensor& b) {
    Tensor c = step.Temporary(a.type(), {a.dim(0), a.dim(1), a.dim(2), b.dim(3)});
    if (c.size() > 0) Multiply(step, InGroups(a, b.dim(1)), InGroups(b, b.dim(1)), InGroups(c, b.dim(1)));
    return c;
  }

  void Run(Step& step) const override {
    const AttentionTask task = TaskOf(step, ratio > 0);
    step.Set(0, ratio > 0 ? Product(step, AfterDropout(step, AttentionWeights(step, task)), task.value)
                          : Attend(step, task));
  }
};

struct TrainingAttentionGrad : TrainingAttention {
  static constexpr size_t kScores = 3;

  using TrainingAttention::TrainingAttention;

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const auto transposed = [](const Tensor& x) { return x.Permuted(Shape{0, 1, 3, 2}); };
    const AttentionTask task = TaskOf(step, true);
    const Tensor dy = Dense(stream, step.In(kGradient)), weights = AttentionWeights(step, task);
    // Heads that share their keys add up their gradients.
    const auto set = [&](Input input, const Tensor& of_heads, float factor) {
      const int64_t heads = step.In(input).dim(1);
      const Tensor groups = InGroups(of_heads, heads);
      const Tensor sums = heads == of_heads.dim(1) ? groups : Reduced(stream, groups, {2}, Statistic::kSum);
      MapInto(stream, {{ScalarOp::kMultiply}}, {Selected(sums, 2, 0), Tensor::Scalar(factor)}, step.Out(input));
    };
    set(kValue, Product(step, transposed(AfterDropout(step, weights)), dy), 1);
    Tensor of_scores = AfterDropout(step, Product(step, dy, transposed(task.value)));
    stream.Start(SoftmaxGradientProblem{of_scores.data<float>(), weights.data<float>(), of_scores.data<float>(),
                                        weights.SizeOfAxes(0, 3), weights.dim(3), false});
    set(kQuery, Product(step, of_scores, task.key), scale);
    set(kKey, Product(step, transposed(of_scores), task.query), scale);
    step.Set(kScores, of_scores);
  }
};

struct NegativeLogLikelihoodLoss : DeviceCode {
  std::string reduction;
  PlacesProblem checks;

  explicit NegativeLogLikelihoodLoss(const Node& node)
      : reduction(node.attributes.String("reduction", "mean")),
        checks{.ignores = node.attributes.Has("ignore_index"), .ignored = node.attributes.Int("ignore_index", 0)} {}

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor& given = step.In(0);
    const int64_t batch = given.dim(0), classes = given.dim(1), places = given.SizeOfAxes(2, given.rank());
    const Tensor targets = Reshaped(stream, step.In(1), {batch, 1, places});
    PlacesProblem problem = checks;
    problem.bad_index = step.Watch([](const Fault& fault, Quoted) {
      Refuse("target {} is outside the classes 0..{}", fault.value, fault.limit - 1);
    });
    // An ignored target picks 0 from both.
    const auto picked = [&](const Tensor& table, const Tensor& indices, int64_t axis) {
      const Tensor y = step.Temporary(table.type(), {targets.size()});
      GatherPlaces(stream, table, ElementPlaces(stream, problem, table.shape(), axis, indices), y);
      return Converted(stream, y, DataType::kFloat32);
    };
    const Tensor of_classes = step.Has(2) ? step.In(2) : Dense(stream, Tensor::Scalar(1.0F)).BroadcastTo({classes});
    const Tensor weights = picked(of_classes, Reshaped(stream, targets, {targets.size()}), 0);
    Tensor loss = Map(stream, ScalarOp::kMultiply,
                      {picked(Reshaped(stream, given, {batch, classes, places}), targets, 1), weights});
    if (reduction != "none") loss = Reduced(stream, loss, {0}, Statistic::kSum);
    if (reduction == "mean")
      loss = Map(stream, ScalarOp::kDivide, {loss, Reduced(stream, weights, {0}, Statistic::kSum)});
    loss = Map(stream, ScalarOp::kSubtract, {Tensor::Scalar(0.0F), loss});
    step.Set(0, Converted(stream, loss, step.OutType(0)).ViewAs(step.OutShape(0)));
  }
};

}  // namespace

DeviceOperators GradientOperators() {
  constexpr Needs kAttention = {.heavy = true, .as_arguments = 1 << TrainingAttention::kSeed};
  static constexpr DeviceOperator kOperators[] = {
      Implement<SoftmaxGrad, false>("ortolan:SoftmaxGrad"),
      Implement<SoftmaxGrad, true>("ortolan:LogSoftmaxGrad"),
      Implement<RowNormGrad>("ortolan:RowNormGrad"),
      Implement<ChannelMoments>("ortolan:ChannelMoments"),
      Implement<ChannelSums>("ortolan:ChannelSums"),
      Implement<EmbeddingGrad>("ortolan:EmbeddingGrad", {.on_host = 0b100}),
      Implement<DropoutMask>("ortolan:DropoutMask", {.as_arguments = 0b10}),
      Implement<TrainingAttention>("ortolan:TrainingAttention", kAttention),
      Implement<TrainingAttentionGrad>("ortolan:TrainingAttentionGrad", kAttention),
      Implement<NegativeLogLikelihoodLoss>("NegativeLogLikelihoodLoss", {.floats = true}),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
