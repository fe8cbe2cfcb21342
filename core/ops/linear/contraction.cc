#include "ops/linear/contraction.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

namespace ortolan {
namespace {

// An operand in normal form: no axis has size 1, and no label occurs twice.
struct Operand {
  Tensor tensor;
  Labels labels;

  bool Has(int64_t label) const { return std::ranges::find(labels, label) != labels.end(); }

  // A view with an axis for each of `order`, which is of size 1 where the operand lacks that label.
  Tensor Arranged(const Labels& order) const {
    Shape shape, strides;
    for (const int64_t label : order) {
      const size_t axis = std::ranges::find(labels, label) - labels.begin();
      shape.push_back(axis < labels.size() ? tensor.shape()[axis] : 1);
      strides.push_back(axis < labels.size() ? tensor.strides()[axis] : 0);
    }
    return tensor.Strided(shape, strides);
  }
};

// A repeated label takes the diagonal. An axis of size 1 is broadcast, which is the same as not being there.
Operand Simplified(const Tensor& tensor, const Labels& labels) {
  Labels kept;
  Shape shape, strides;
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const size_t place = std::ranges::find(kept, labels[axis]) - kept.begin();
    if (place == kept.size()) {
      kept.push_back(labels[axis]);
      shape.push_back(tensor.shape()[axis]);
      strides.push_back(0);
    }
    strides[place] += tensor.strides()[axis];
  }
  return {tensor.Strided(shape, strides), kept};
}

Labels Joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.append(second.begin(), second.end());
  first.append(third.begin(), third.end());
  return first;
}

// Multiplies operands two at a time, and sums over each label as soon as nothing else has it.
class Contraction {
 public:
  Contraction(const TensorArithmetic& arithmetic, std::vector<Operand> operands, const Labels& output)
      : arithmetic_(arithmetic), operands_(std::move(operands)), output_(output) {
    Count(output, 1);
    for (const Operand& operand : operands_) {
      Count(operand.labels, 1);
      for (size_t axis = 0; axis < operand.labels.size(); ++axis)
        sizes_[operand.labels[axis]] = operand.tensor.shape()[axis];
    }
  }

  Tensor Run() {
    for (Operand& operand : operands_) operand = Summed(operand);
    while (operands_.size() > 1) {
      const auto [first, second] = CheapestPair();
      Operand product = Multiplied(operands_[first], operands_[second]);
      Count(Joined(operands_[first].labels, operands_[second].labels), -1);
      Count(product.labels, 1);
      operands_[first] = Summed(product);
      operands_.erase(operands_.begin() + static_cast<ptrdiff_t>(second));
    }
    return operands_[0].Arranged(output_);
  }

 private:
  // A limit on the greedy search for the cheapest pair, which takes cubic time. No real equation has more operands.
  static constexpr size_t kMostCandidates = 16;

  void Count(const Labels& labels, int change) {
    for (const int64_t label : labels) uses_[label] += change;
  }

  Shape SizesOf(const Labels& labels) const {
    Shape shape;
    for (const int64_t label : labels) shape.push_back(sizes_[label]);
    return shape;
  }

  Operand Summed(const Operand& operand) const {
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(operand.labels); ++axis) {
      if (uses_[operand.labels[axis]] == 1) axes.push_back(axis);
    }
    return axes.empty() ? operand : Simplified(arithmetic_.Sum(operand.tensor, axes), operand.labels);
  }

  // The cost of a pair: its multiplications, plus its result's elements, each of which costs as much as many of those.
  std::pair<size_t, size_t> CheapestPair() const {
    const size_t begin = operands_.size() - std::min(operands_.size(), kMostCandidates);
    std::pair<size_t, size_t> best(begin, begin + 1);
    double least = std::numeric_limits<double>::infinity();
    for (size_t first = begin; first < operands_.size(); ++first) {
      for (size_t second = first + 1; second < operands_.size(); ++second) {
        const Operand &a = operands_[first], &b = operands_[second];
        double elements = static_cast<double>(a.tensor.size()), depth = 1;
        for (const int64_t label : b.labels) {
          if (!a.Has(label)) elements *= static_cast<double>(sizes_[label]);
          if (a.Has(label) && uses_[label] == 2) depth *= static_cast<double>(sizes_[label]);
        }
        if (const double cost = elements + 16 * elements / depth; cost < least) least = cost, best = {first, second};
      }
    }
    return best;
  }

  Operand Multiplied(const Operand& a, const Operand& b) const {
    Labels batch, rows, depth, columns;
    for (const int64_t label : a.labels) (!b.Has(label) ? rows : uses_[label] == 2 ? depth : batch).push_back(label);
    for (const int64_t label : b.labels) {
      if (!a.Has(label)) columns.push_back(label);
    }
    if (depth.empty() || (rows.empty() && columns.empty())) return MultipliedByElement(a, b, Joined(a.labels, columns));
    // The result should come out in the order that the output wants.
    if (!output_.empty() && std::ranges::find(rows, output_.back()) != rows.end()) return Multiplied(b, a);

    const auto stack = [&](const Labels& down, const Labels& across) {
      return Joined(SizesOf(batch), {ElementCount(SizesOf(down)), ElementCount(SizesOf(across))});
    };
    const Tensor left = arithmetic_.Reshape(a.Arranged(Joined(batch, rows, depth)), stack(rows, depth));
    const Tensor right = arithmetic_.Reshape(b.Arranged(Joined(batch, depth, columns)), stack(depth, columns));
    const Tensor product = arithmetic_.MatrixProduct(left, right, stack(rows, columns));
    const Labels labels = Joined(batch, rows, columns);
    return {product.ViewAs(SizesOf(labels)), labels};
  }

  Operand MultipliedByElement(const Operand& a, const Operand& b, const Labels& labels) const {
    return {arithmetic_.ElementProduct(a.Arranged(labels), b.Arranged(labels), SizesOf(labels)), labels};
  }

  const TensorArithmetic& arithmetic_;
  std::vector<Operand> operands_;
  Labels output_;
  std::array<int64_t, kLabelCount> uses_{};  // By operands, and by the output.
  std::array<int64_t, kLabelCount> sizes_{};
};

}  // namespace

Tensor Contract(const TensorArithmetic& arithmetic, const EinsumEquation& equation, std::span<const Tensor> tensors) {
  std::vector<Labels> inputs;
  std::vector<Operand> operands;
  for (const Tensor& tensor : tensors) {
    operands.push_back(Simplified(tensor, inputs.emplace_back(equation.Input(operands.size(), tensor.rank()))));
  }
  return Contraction(arithmetic, std::move(operands), equation.Output(inputs)).Run();
}

}  // namespace ortolan
