#include <algorithm>
#include <numeric>

#include "base/threads/pacer.h"
#include "ops/linear/matmul.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// The rows that chose one group are brought together, so that each group's weights are read once.
struct GroupedMatMul {
  enum Input : uint8_t { kTokens, kWeights, kChoices, kBias };

  bool transposed;

  explicit GroupedMatMul(const Attributes& attributes) : transposed(attributes.Flag("transB")) {}

  void Infer(Shapes& io) const {
    const DataType type = io.Out(0).type = Floats(io.CommonType(kTokens, kWeights));
    const Dims &tokens = io.Shape(kTokens, 2), &weights = io.Shape(kWeights, 3), &choices = io.Shape(kChoices, 2);
    const Dim &depth = weights[transposed ? 2 : 1], &columns = weights[transposed ? 1 : 2];
    io.Out(0).shape = Dims{tokens[0], choices[1], columns};
    Integers(io.Type(kChoices));
    Require(MayEqual(tokens[1], depth), "cannot multiply {} by the weights {}", io.In(kTokens), io.In(kWeights));
    Require(MayEqual(tokens[0], choices[0]), "needs group indices for each row of {}, got {}", io.In(kTokens),
            io.In(kChoices));
    if (!io.Has(kBias)) return;
    const Dims wanted = {weights[0], columns};
    Require(io.Type(kBias) == type && MayEqual(io.Shape(kBias), wanted), "the bias must be {}{}, got {}", type, wanted,
            io.In(kBias));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor choices = Converted(context, call.In(kChoices), DataType::kInt64);
    const std::span<const int64_t> groups = choices.values<int64_t>();
    const int64_t count = call.In(kWeights).dim(0);
    for (const int64_t group : groups)
      Require(group >= 0 && group < count, "group {} is outside 0..{}", group, count - 1);

    Tensor sorted = call.Temporary(DataType::kInt64, {choices.size()}), y = call.Out(0);
    const std::span<int64_t> order = sorted.values<int64_t>();
    std::iota(order.begin(), order.end(), 0);
    Pacer pacer(context);
    std::sort(order.begin(), order.end(),
              pacer.Paced([&](int64_t a, int64_t b) { return std::pair(groups[a], a) < std::pair(groups[b], b); }));
    for (auto first = order.begin(), last = first; first != order.end(); first = last) {
      context.CheckStop();
      last = std::find_if(first, order.end(), [&](int64_t choice) { return groups[choice] != groups[*first]; });
      MultiplyGroup(call, groups[*first], {first, last}, y);
    }
  }

  // Only the weights that are chosen are converted, where they are narrow.
  void MultiplyGroup(const Call& call, int64_t group, std::span<const int64_t> choices, Tensor& y) const {
    const Context& context = call.context();
    const Tensor& tokens = call.In(kTokens);
    const DataType type = ComputedAs(tokens.type());
    const int64_t rows = std::ssize(choices), depth = tokens.dim(1), columns = y.dim(2);
    Tensor a = call.Temporary(type, {1, rows, depth}), c = call.Temporary(type, {1, rows, columns});
    const auto convert_row = [](const Tensor& from, int64_t row, Tensor& to, int64_t place) {
      const int64_t size = to.shape().back();
      Convert(from.type(), from.raw() + row * size * SizeOf(from.type()), to.type(),
              to.raw() + place * size * SizeOf(to.type()), size);
    };
    for (int64_t row = 0; row < rows; ++row) convert_row(tokens, choices[row] / y.dim(1), a, row);
    const Tensor b = Converted(context, call.In(kWeights).Sliced(0, group, 1), type);
    MultiplyMatrices(context, a, transposed ? b.Permuted(Shape{0, 2, 1}) : b, c);
    if (call.Has(kBias)) CombineInto(context, ScalarOp::kAdd, c, call.In(kBias).Sliced(0, group, 1), c);
    for (int64_t row = 0; row < rows; ++row) convert_row(c, row, y, choices[row]);
  }
};

}  // namespace

Operators GroupedMatmulOps() {
  static constexpr Operator kOperators[] = {
      Define<GroupedMatMul>("GroupedMatMul", {.inputs = {3, 4}, .strided = 0b10})};
  return kOperators;
}

}  // namespace ortolan
