#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace ortolan {

// What flows along an edge of a graph. An ONNX optional is its value, or none. Copies are cheap.
class Value {
 public:
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };

  Value() = default;
  Value(Tensor tensor) : kind_(tensor ? Kind::kTensor : Kind::kNone), tensor_(std::move(tensor)) {}
  static Value Sequence(std::vector<Value> items);
  // Takes two dense vectors of one length.
  static Value Map(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }

  // Each of these throws if the value is of another kind.
  const Tensor& tensor() const {
    if (!is_tensor()) RefuseAs(Kind::kTensor);
    return tensor_;
  }
  const std::vector<Value>& items() const;
  // Copies the list first if another value shares it.
  std::vector<Value>& mutable_items();
  const Tensor& keys() const;
  const Tensor& mapped() const;

  // Releases what it holds, and becomes none.
  void Clear();

 private:
  [[noreturn]] void RefuseAs(Kind wanted) const;

  Kind kind_ = Kind::kNone;
  Tensor tensor_;
  std::shared_ptr<std::vector<Value>> parts_;  // A sequence's items, or a map's keys and values.
};

void Print(std::string& out, Value::Kind kind);
void Print(std::string& out, const Value& value);

}  // namespace ortolan
