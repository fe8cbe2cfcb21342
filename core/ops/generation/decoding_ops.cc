// Helpers of programs that run a decoder themselves.

#include <algorithm>
#include <limits>

#include "ops/common/family.h"
#include "ops/generation/score_rules.h"

namespace ortolan {
namespace {

// Rules out the tokens that would repeat an n-gram.
struct NGramRepeatBlock {
  int64_t size;

  explicit NGramRepeatBlock(const Attributes& attributes) : size(attributes.Int("ngram_size")) {
    Require(size > 0 && size <= INT32_MAX, "ngram_size must be positive, got {}", size);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(1);
    Require(io.Type(0) == DataType::kInt64 && io.Type(1) == DataType::kFloat32,
            "it takes int64 tokens and float32 scores, got {} and {}", io.Type(0), io.Type(1));
    Require(MayEqual(io.Shape(0, 2)[0], io.Shape(1, 2)[0]), "the tokens {} and the scores {} differ in batch size",
            io.Shape(0), io.Shape(1));
  }

  void Run(Call& call) const {
    const Tensor& tokens = call.In(0);
    Tensor scores = call.Out(0);
    Copy(call.context(), call.In(1), scores);
    const int64_t length = tokens.dim(1), vocabulary = scores.dim(1);
    for (int64_t row = 0; row < scores.dim(0); ++row) {
      call.context().CheckStop();
      ForEachRepeat(tokens.values<int64_t>().subspan(row * length, length), size, [&](int64_t token) {
        Require(token >= 0 && token < vocabulary, "token {} is outside the vocabulary of {}", token, vocabulary);
        scores.data<float>()[row * vocabulary + token] = -std::numeric_limits<float>::infinity();
      });
    }
  }
};

// A step of aggressive decoding (arXiv 2106.04970), which guesses that the output copies the source. It accepts the
// predictions up to the first that differs from the guess, and finds where in the source to guess from next.
struct BifurcationDetector {
  enum : uint8_t { kSource, kCurrent, kGuessedFrom, kPredicted };

  int64_t least, most;

  explicit BifurcationDetector(const Attributes& attributes)
      : least(attributes.Int("min_ngram_size", 1)), most(attributes.Int("max_ngram_size", 3)) {
    Require(least > 0 && most >= least, "the sizes of n-grams must be positive and in order, got {} and {}", least,
            most);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kInt64, Dims{Dim::UnknownSize()}};
    io.Out(1) = io.In(kGuessedFrom);
    Require(io.CommonType() == DataType::kInt64, "the inputs must be int64");
    for (const size_t input : {kSource, kCurrent, kPredicted}) {
      if (io.Has(input)) io.Shape(input, 1);
    }
    Require(MayEqual(Product(io.Shape(kGuessedFrom)), 1), "prev_suffix_match_idx must be one number");
  }

  void Run(Call& call) const {
    const auto source = call.In(kSource).values<int64_t>(), current = call.In(kCurrent).values<int64_t>();
    std::span<const int64_t> accepted;
    if (call.Has(kPredicted)) {
      const auto predicted = call.In(kPredicted).values<int64_t>();
      const int64_t from = ToInteger(call.In(kGuessedFrom));
      Require(from >= 0 && from <= std::ssize(source) && predicted.size() == source.size() - from + 1,
              "{} predictions do not fit a source of {} tokens from {} on", predicted.size(), source.size(), from);
      accepted = {predicted.begin(), std::ranges::mismatch(predicted, source.subspan(from)).in1 + 1};
    }
    const std::span<int64_t> tokens = call.Out(0, {std::ssize(current) + std::ssize(accepted)}).values<int64_t>();
    std::ranges::copy(accepted, std::ranges::copy(current, tokens.begin()).out);
    *call.Out(1).data<int64_t>() = EndOfSoleMatch(call.context(), source, tokens);
  }

  // Where the source goes on after the last tokens, if it has them just once. Otherwise -1.
  int64_t EndOfSoleMatch(const Context& context, std::span<const int64_t> source,
                         std::span<const int64_t> tokens) const {
    int64_t end = -1;
    for (int64_t size = least; size <= std::min<int64_t>(most, std::ssize(tokens)) && end < std::ssize(source);
         ++size) {
      context.CheckStop();
      const auto match = std::ranges::search(source, tokens.last(size));
      if (match.empty()) break;
      const bool repeats = !std::ranges::search(std::span(match.begin() + 1, source.end()), match).empty();
      end = repeats ? -1 : match.end() - source.begin();
    }
    return end;
  }
};

// The cheapest path through a matrix of costs, from the first corner to the last, as its rows and its columns. Whisper
// aligns words with frames by it.
struct DynamicTimeWarping {
  enum Move : uint8_t { kDiagonal, kDown, kRight };

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kInt32, Dims{2, Dim::UnknownSize()}};
    const Dims& costs = io.Shape(0);
    Require(io.Type(0) == DataType::kFloat32 && (costs.size() == 2 || (costs.size() == 3 && MayEqual(costs[0], 1))),
            "the costs must be one float32 matrix, got {}", io.In(0));
    Require(MayBeAtLeast(Product(costs), 1), "the costs {} are empty", costs);
  }

  void Run(Call& call) const {
    const int64_t rows = call.In(0).dim(-2), columns = call.In(0).dim(-1);
    const float* costs = call.In(0).data<float>();
    const Scratch<Move> moves(call.context(), rows * columns);
    // Element j + 1 is the cheapest total up to column j: in this row on the left of j, and else in the row before.
    std::vector<float> totals(columns + 1, std::numeric_limits<float>::infinity());
    for (int64_t row = 0; row < rows; ++row) {
      call.context().CheckStop();
      float diagonal = row == 0 ? 0 : totals[0];
      for (int64_t column = 0; column < columns; ++column) {
        const float above = totals[column + 1], left = totals[column];
        const Move move = diagonal < above && diagonal < left ? kDiagonal
                          : above < diagonal && above < left  ? kDown
                                                              : kRight;
        moves.data()[row * columns + column] = move;
        totals[column + 1] = costs[row * columns + column] + (move == kDiagonal ? diagonal
                                                              : move == kDown   ? above
                                                                                : left);
        diagonal = above;
      }
    }
    std::vector<std::array<int32_t, 2>> path;
    for (int64_t row = rows - 1, column = columns - 1; row >= 0 && column >= 0;) {
      path.push_back({static_cast<int32_t>(row), static_cast<int32_t>(column)});
      const Move move = moves.data()[row * columns + column];
      row -= move != kRight ? 1 : 0;
      column -= move != kDown ? 1 : 0;
    }
    int32_t* next = call.Out(0, {2, std::ssize(path)}).data<int32_t>();
    for (const size_t axis : {0, 1}) {
      for (auto place = path.rbegin(); place != path.rend(); ++place) *next++ = (*place)[axis];
    }
  }
};

// torch.Tensor.unfold: the windows along one axis, as a view with one more axis.
struct UnfoldTensor {
  int64_t axis, size, step;

  explicit UnfoldTensor(const Attributes& attributes)
      : axis(attributes.Int("dim", -1)), size(attributes.Int("size")), step(attributes.Int("step", 1)) {
    Require(size > 0 && step > 0, "size and step must be positive, got {} and {}", size, step);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    Dims shape = io.Shape(0);
    Dim& length = shape[NormalizeAxis(axis, io.Rank(0))];
    Require(MayBeAtLeast(length, size), "a window of {} does not fit axis {} of {}", size, axis, shape);
    length = FloorDivide(length - size, step) + 1;
    shape.push_back(size);
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    Shape strides = x.strides();
    strides[NormalizeAxis(axis, x.rank())] *= std::min(step, x.dim(axis));
    strides.push_back(x.stride(axis));
    call.Set(0, x.Strided(call.OutShape(0), strides));
  }
};

}  // namespace

Operators DecodingOps() {
  static constexpr Operator kOperators[] = {
      Define<NGramRepeatBlock>("com.microsoft:NGramRepeatBlock", {.inputs = 2}),
      Define<BifurcationDetector>("com.microsoft:BifurcationDetector", {.inputs = {3, 4}, .outputs = 2}),
      Define<DynamicTimeWarping>("com.microsoft:DynamicTimeWarping"),
      Define<UnfoldTensor>("com.microsoft:UnfoldTensor", {.strided = 1, .view = true}),
  };
  return kOperators;
}

}  // namespace ortolan
