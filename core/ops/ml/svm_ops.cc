#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/elementwise/vector_math.h"
#include "ops/common/family.h"
#include "ops/ml/linear_model.h"
#include "ops/ml/points.h"
#include "ops/ml/scores.h"
#include "ops/ml/tables.h"

namespace ortolan {
namespace {

// Support vectors, with the kernel function that compares a row with them.
class SupportVectors {
 public:
  SupportVectors(const Attributes& attributes, int64_t count)
      : kind_(attributes.Choice<Kind>("kernel_type", "LINEAR", {"LINEAR", "POLY", "RBF", "SIGMOID"})), count_(count) {
    std::vector<float> parameters = attributes.Floats("kernel_params");
    parameters.resize(3);
    gamma_ = parameters[0], offset_ = parameters[1], degree_ = parameters[2];
    if (kind_ != Kind::kRbf) {
      features_ = products_.emplace(attributes, "support_vectors", count, std::vector<float>()).features();
      return;
    }
    const auto pack = [&](const Context& context, const Tensor& list) {
      Require(list.size() > 0 && list.size() % count == 0,
              "the {} numbers of \"support_vectors\" do not make {} vectors", list.size(), count);
      return Points::Pack(context, list.ViewAs({count, list.size() / count}));
    };
    const Tensor points = DerivedFromList(attributes, "support_vectors", Format("lay out {}", count), pack);
    features_ = points_.emplace(points, count).features();
  }

  int64_t count() const { return count_; }
  int64_t features() const { return features_; }

  // Calls visit(row, its kernel values, thread) for each row, from any thread.
  void ForEachRow(const Context& context, const Tensor& x, FunctionRef<void(int64_t, const float*, int)> visit) const {
    constexpr int64_t kRowsInBand = 16;
    const int64_t rows = x.dim(0), band = std::min(rows, kRowsInBand);
    const Scratch<float> scratch(context, band * count_, context.threads());
    const double cycles = static_cast<double>(band * count_) * (2 + 0.1 * static_cast<double>(features_));
    context.ParallelFor(CeilDivide(rows, kRowsInBand), cycles, [&](Chunk chunk) {
      float* values = scratch.data(chunk.thread);
      for (int64_t first = chunk.begin * band; first < chunk.end * band; first += band) {
        const int64_t height = std::min(band, rows - first);
        Compare(context.Serial(), x.Sliced(0, first, height), {values, static_cast<size_t>(height * count_)});
        for (int64_t row = 0; row < height; ++row) visit(first + row, values + row * count_, chunk.thread);
      }
    });
  }

 private:
  enum class Kind : uint8_t { kLinear, kPolynomial, kRbf, kSigmoid };

  void Compare(const Context& context, const Tensor& x, std::span<float> values) const {
    const VectorMath& math = Kernels<VectorMath>();
    float* data = values.data();
    if (kind_ == Kind::kRbf) {
      const float factor = -gamma_;
      points_->SquaredDistances(context, x, data);
      math.combine(ScalarOp::kMultiply, data, 1, &factor, 0, data, std::ssize(values));
      return math.activate({ScalarOp::kExp}, data, data, std::ssize(values));
    }
    products_->Evaluate(context, x, data);
    if (kind_ == Kind::kLinear) return;
    for (const float gamma = gamma_, offset = offset_; float& value : values) value = gamma * value + offset;
    if (kind_ == Kind::kSigmoid) {
      math.activate({ScalarOp::kTanh}, data, data, std::ssize(values));
    } else if (degree_ == 2) {
      for (float& value : values) value *= value;
    } else if (degree_ == 3) {
      for (float& value : values) value *= value * value;
    } else {
      for (float& value : values) value = std::pow(value, degree_);
    }
  }

  Kind kind_;
  int64_t count_, features_;
  float gamma_, offset_, degree_;
  std::optional<Points> points_;
  std::optional<LinearModel> products_;
};

void RequireAtLeast(std::string_view name, int64_t size, int64_t count) {
  Require(size >= count, "{} has {} elements, but needs {}", Quoted{name}, size, count);
}

std::vector<float> AtLeast(const Attributes& attributes, std::string_view name, int64_t count) {
  std::vector<float> values = attributes.Floats(name);
  RequireAtLeast(name, std::ssize(values), count);
  return values;
}

Tensor CoefficientsOfVectors(const Attributes& attributes, int64_t count) {
  const Tensor coefficients = DerivedFromList(attributes, "coefficients", "keep",
                                              [](const Context& /*context*/, const Tensor& list) { return list; });
  RequireAtLeast("coefficients", coefficients.size(), count);
  return coefficients;
}

// As in onnxruntime, "post_transform" has no effect.
struct SvmRegressor {
  float rho;
  bool one_class;
  Tensor coefficients;
  std::optional<SupportVectors> vectors;
  std::optional<LinearModel> linear;

  explicit SvmRegressor(const Attributes& attributes)
      : rho(AtLeast(attributes, "rho", 1)[0]), one_class(attributes.Flag("one_class")) {
    const int64_t count = attributes.Int("n_supports", 0);
    if (count > 0) {
      coefficients = CoefficientsOfVectors(attributes, count);
      vectors.emplace(attributes, count);
    } else {
      linear.emplace(attributes, "coefficients", 1, std::vector{rho});
    }
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kFloat32;
    io.Out(0).shape = {RowsOfTable(io, linear ? linear->features() : vectors->features()), 1};
  }

  void Run(Call& call) const {
    const Tensor x = AsTable(call.context(), call.In(0));
    Tensor result = call.Out(0);
    const std::span<float> y = result.values<float>();
    if (linear) {
      linear->Evaluate(call.context(), x, y.data());
    } else {
      vectors->ForEachRow(call.context(), x, [&](int64_t row, const float* values, int) {
        y[row] = Kernels<VectorMath>().dot(values, coefficients.data<float>(), vectors->count()) + rho;
      });
    }
    if (!one_class) return;
    for (float& score : y) score = score > 0 ? 1 : -1;
  }
};

// The probabilities p of classes that best fit the odds of each pair: the second method of Wu, Lin and Weng,
// "Probability estimates for multi-class classification by pairwise coupling" (2004). It stops where LIBSVM does.
// `q` arrives with the chance that i beats j at [i, j], and has room for two more rows.
void CoupleProbabilities(int64_t classes, double* q, float* probabilities) {
  constexpr int kMostRounds = 100;
  const double tolerance = 0.005 / static_cast<double>(classes);
  double *p = q + classes * classes, *qp = p + classes;
  for (int64_t i = 0; i < classes; ++i) q[i * classes + i] = 0;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const double wins = q[i * classes + j], loses = 1 - wins;
      q[i * classes + i] += loses * loses;
      q[j * classes + j] += wins * wins;
      q[i * classes + j] = q[j * classes + i] = -wins * loses;
    }
  }
  std::fill_n(p, classes, 1 / static_cast<double>(classes));
  for (int round = 0; round < kMostRounds; ++round) {
    double pqp = 0;
    for (int64_t i = 0; i < classes; ++i) {
      qp[i] = 0;
      for (int64_t j = 0; j < classes; ++j) qp[i] += q[i * classes + j] * p[j];
      pqp += p[i] * qp[i];
    }
    if (std::none_of(qp, qp + classes, [&](double each) { return std::abs(each - pqp) >= tolerance; })) break;
    for (int64_t i = 0; i < classes; ++i) {
      const double* line = q + i * classes;
      const double step = (pqp - qp[i]) / line[i], shrink = 1 / (1 + step);
      pqp = (pqp + step * (step * line[i] + 2 * qp[i])) * shrink * shrink;
      p[i] += step;
      for (int64_t j = 0; j < classes; ++j) {
        qp[j] = (qp[j] + step * line[j]) * shrink;
        p[j] *= shrink;
      }
    }
  }
  std::copy_n(p, classes, probabilities);
}

// A one-against-one classifier: each pair of classes has a decision function, and they vote. Without support vectors it
// is a linear classifier.
class SvmClassifier {
 public:
  explicit SvmClassifier(const Attributes& attributes)
      : labels_(attributes), transform_(ReadPostTransform(attributes)), pairs_(classes() * (classes() - 1) / 2) {
    for (const int64_t count : attributes.Ints("vectors_per_class")) {
      Require(count >= 0, "\"vectors_per_class\" holds {}", count);
      starts_.push_back(CheckedAdd(starts_.back(), count));
    }
    if (starts_.back() == 0) {
      linear_.emplace(attributes, "coefficients", classes(), std::vector(classes(), AtLeast(attributes, "rho", 1)[0]));
      return;
    }
    Require(classes() >= 2 && std::ssize(starts_) == classes() + 1,
            "needs two classes or more, and a count of vectors for each: got {} and {}", classes(), starts_.size() - 1);
    vectors_.emplace(attributes, starts_.back());
    coefficients_ = CoefficientsOfVectors(attributes, CheckedMultiply(classes() - 1, starts_.back()));
    rho_ = AtLeast(attributes, "rho", pairs_);
    if (attributes.Floats("prob_a").empty()) return;
    slopes_ = AtLeast(attributes, "prob_a", pairs_);
    offsets_ = AtLeast(attributes, "prob_b", pairs_);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = labels_.type();
    io.Out(1).type = DataType::kFloat32;
    const Dim rows = RowsOfTable(io, linear_ ? linear_->features() : vectors_->features());
    io.Out(0).shape = {rows};
    io.Out(1).shape = {rows, linear_ || !slopes_.empty() ? classes() : std::max<int64_t>(pairs_, 2)};
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor x = AsTable(context, call.In(0));
    Tensor y = call.Out(1);
    if (linear_) {
      linear_->Evaluate(context, x, y.data<float>());
      return labels_.Classify(call, transform_, y);
    }
    const bool calibrated = !slopes_.empty(), paired = !calibrated && pairs_ == 1;
    Tensor votes = call.Temporary(DataType::kFloat32, {x.dim(0), classes()});
    Tensor margins = calibrated || paired ? call.Temporary(DataType::kFloat32, {x.dim(0), pairs_}) : y;
    const Scratch<double> odds(context, calibrated ? classes() * (classes() + 2) : 0, context.threads());
    vectors_->ForEachRow(context, x, [&](int64_t row, const float* values, int thread) {
      float* row_margins = margins.data<float>() + row * pairs_;
      Decide(values, row_margins, votes.data<float>() + row * classes());
      if (calibrated) Calibrate(row_margins, odds.data(thread), y.data<float>() + row * classes());
    });
    // The votes decide even where there are calibrated probabilities, as in scikit-learn.
    labels_.WriteBest(call, votes.data<float>());
    if (paired) {
      // The margin is that of the first class. Without a transform it still goes in the second column, where exporters
      // expect it.
      if (transform_ != PostTransform::kNone) {
        for (float& margin : margins.values<float>()) margin = -margin;
      }
      PairScores(BinaryScore::kMargin, margins.data<float>(), y);
    }
    TransformScores(context, transform_, y);
  }

 private:
  int64_t classes() const { return labels_.size(); }

  // The vectors of a class have a row of coefficients for each other class.
  void Decide(const float* values, float* margins, float* votes) const {
    const auto share = [&, dot = Kernels<VectorMath>().dot](int64_t own, int64_t row) {
      const int64_t first = starts_[own];
      return dot(values + first, coefficients_.data<float>() + row * starts_.back() + first, starts_[own + 1] - first);
    };
    std::fill_n(votes, classes(), 0);
    for (int64_t i = 0, pair = 0; i < classes(); ++i) {
      for (int64_t j = i + 1; j < classes(); ++j, ++pair) {
        margins[pair] = share(i, j - 1) + share(j, i) + rho_[pair];
        ++votes[margins[pair] > 0 ? i : j];
      }
    }
  }

  void Calibrate(const float* margins, double* odds, float* probabilities) const {
    for (int64_t i = 0, pair = 0; i < classes(); ++i) {
      for (int64_t j = i + 1; j < classes(); ++j, ++pair) {
        const double chance = 1 / (1 + double{std::exp(margins[pair] * slopes_[pair] + offsets_[pair])});
        odds[i * classes() + j] = std::clamp(chance, 1e-7, 1 - 1e-7);
      }
    }
    CoupleProbabilities(classes(), odds, probabilities);
  }

  ClassLabels labels_;
  PostTransform transform_;
  int64_t pairs_;
  std::vector<int64_t> starts_ = {0};
  Tensor coefficients_;
  std::vector<float> rho_, slopes_, offsets_;
  std::optional<SupportVectors> vectors_;
  std::optional<LinearModel> linear_;
};

}  // namespace

Operators SvmOps() {
  static constexpr Operator kOperators[] = {
      Define<SvmRegressor>("ai.onnx.ml:SVMRegressor"),
      Define<SvmClassifier>("ai.onnx.ml:SVMClassifier", {.outputs = 2}),
  };
  return kOperators;
}

}  // namespace ortolan
