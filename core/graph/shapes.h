#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "graph/value_info.h"
#include "tensor/tensor.h"

namespace ortolan {

struct Node;

// The argument of a shape rule. The rule runs at load, where sizes may be symbols, and again in a run whenever its
// inputs' sizes change, where all is known. So Run may rely on whatever the rule requires.
//
// At load, a getter that meets something unknown ends the rule without an error. The outputs that have been set so far
// are kept, so set types first.
class Shapes {
 public:
  // The most elements of an integer tensor whose values are followed through a graph.
  static constexpr int64_t kMaxContents = 2 * kMaxRank;

  struct Input {
    const ValueInfo* info = nullptr;  // Null for an input that is left out.
    const Dims* contents = nullptr;
    const Tensor* data = nullptr;
  };
  struct Output {
    ValueInfo info;
    std::optional<Dims> contents;
    bool wanted = true;
  };
  // Thrown to end a rule: by the getters at load, and by Guard.
  struct Deferred {};

  // `node` is null in a run.
  Shapes(std::span<const Input> inputs, std::span<Output> outputs, const Node* node)
      : inputs_(inputs), outputs_(outputs), node_(node) {}

  // Null in a run.
  const Node* node() const { return node_; }

  size_t InputCount() const { return inputs_.size(); }
  bool Has(size_t input) const { return input < inputs_.size() && inputs_[input].info != nullptr; }

  // Never ends the rule, so `io.Out(0) = io.In(0)` passes on whatever is known.
  const ValueInfo& In(size_t input) const;
  DataType Type(size_t input) const;
  const Dims& Shape(size_t input) const;
  // The same, but throws unless it has that rank.
  const Dims& Shape(size_t input, int64_t rank) const;
  int64_t Rank(size_t input) const { return static_cast<int64_t>(Shape(input).size()); }

  // The type of inputs `first` to `last`, or of those that are given. Throws if they differ.
  DataType CommonType(size_t first = 0, size_t last = SIZE_MAX) const;

  // The elements of an integer input, in row-major order. At load, any of them may be a symbol.
  Dims Contents(size_t input);
  // The same, as integers.
  std::vector<int64_t> Ints(size_t input);
  // An input that is a constant, or any input in a run. It must not be among the record's strided inputs.
  const Tensor& Data(size_t input);
  int64_t Known(const Dim& dim) const;

  size_t OutputCount() const { return outputs_.size(); }
  bool Wants(size_t output) const { return output < outputs_.size() && outputs_[output].wanted; }
  // Writes to an output that the node lacks are ignored. A size that depends on data is Dim::UnknownSize().
  ValueInfo& Out(size_t output);

  // For Propagate: whether the elements of a small integer input are known, at least as expressions.
  bool HasContents(size_t input) const;
  void SetContents(size_t output, Dims contents);

  // At load, what is known of an output of the graph that an attribute holds.
  const ValueInfo& BodyOutput(std::string_view attribute, size_t output) const;

  // States what a fused operator needs of its inputs. Where that fails, the nodes that it replaced run instead.
  void Guard(bool holds) const;

  // The inputs whose elements the rule has looked at, as bits. The last bit stands for all later inputs too.
  uint64_t inspected() const { return inspected_; }

 private:
  const Input& Given(size_t input) const;

  std::span<const Input> inputs_;
  std::span<Output> outputs_;
  const Node* node_;
  ValueInfo unwanted_;
  uint64_t inspected_ = 0;
};

}  // namespace ortolan
