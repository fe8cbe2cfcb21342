#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "base/threads/context.h"
#include "tensor/value.h"

namespace ortolan {

struct ValueInfo;

// A graph that an attribute holds, ready to run. The executor supplies the values that it captures.
class Subgraph {
 public:
  virtual size_t InputCount() const = 0;
  virtual size_t OutputCount() const = 0;
  // What was known at load. For an output, gaps are filled from the file's declaration, so it is only a hint.
  virtual const ValueInfo& InputInfo(size_t input) const = 0;
  virtual const ValueInfo& OutputInfo(size_t output) const = 0;
  // Takes the inputs, and fills the outputs, which may have any strides. Throws if either count is wrong.
  virtual void Run(std::span<Value> inputs, std::span<Value> outputs) = 0;

 protected:
  ~Subgraph() = default;
};

// What an operator's Run is handed. Inputs are dense unless the record accepts strides, and are never written.
class Call {
 public:
  struct Input {
    Value* value = nullptr;  // Null for an input that is left out.
    bool dies = false;       // This is its last use.
  };
  struct Output {
    Value* value = nullptr;  // Null for an output that nobody reads.
    Allocator* memory = nullptr;
    DataType type = DataType::kUnknown;
    const Shape* shape = nullptr;  // Null where the shape rule left a size unknown.
  };
  // The parts of a call that few operators ask for.
  class Site {
   public:
    virtual std::string_view InputName(size_t input) const = 0;
    virtual Subgraph& Body(std::string_view attribute) = 0;

   protected:
    ~Site() = default;
  };

  Call(const Context& context, std::span<const Input> inputs, std::span<const Output> outputs, Site& site)
      : context_(context), inputs_(inputs), outputs_(outputs), site_(site) {}

  const Context& context() const { return context_; }

  size_t InputCount() const { return inputs_.size(); }
  bool Has(size_t input) const { return input < inputs_.size() && inputs_[input].value != nullptr; }
  const Tensor& In(size_t input) const { return InValue(input).tensor(); }
  const Value& InValue(size_t input) const;
  // Moves the input out if nothing reads it later, so that its new holder may be the only one. Else copies it.
  Value Take(size_t input);
  // The input's name, for error messages.
  Quoted Name(size_t input) const { return {site_.InputName(input)}; }

  size_t OutputCount() const { return outputs_.size(); }
  bool Wants(size_t output) const { return output < outputs_.size() && outputs_[output].value != nullptr; }
  // As the shape rule gave them, but widened if the record asks for that.
  DataType OutType(size_t output) const { return Planned(output).type; }
  const Shape& OutShape(size_t output) const;

  // Each of these makes an output, with uninitialised elements, and returns a view of it. An output that the node has
  // but nobody reads is still made, and lives as long as the call; ask Wants before making an optional one.
  Tensor Out(size_t output) { return Out(output, OutShape(output)); }
  // For an output whose size depends on the data.
  Tensor Out(size_t output, const Shape& shape);
  // Dense once its axes are put in `order`.
  Tensor OutInOrder(size_t output, std::span<const int64_t> order);
  // Reuses the memory and the strides of an input that has the same shape and element size, has no gaps, and is not
  // needed later. For any other input it makes nothing, and returns a null tensor.
  Tensor OutInPlace(size_t output, size_t input);

  // Hands over a view or a finished value. A tensor of another type than the rule gave is converted to that.
  void Set(size_t output, Value value);

  Tensor Temporary(DataType type, const Shape& shape) const { return {type, shape, context_.memory()}; }

  Subgraph& Body(std::string_view attribute) { return site_.Body(attribute); }

 private:
  const Output& Planned(size_t output) const;
  Tensor Keep(size_t output, Tensor tensor);

  const Context& context_;
  std::span<const Input> inputs_;
  std::span<const Output> outputs_;
  Site& site_;
  std::vector<Tensor> unread_;
};

}  // namespace ortolan
