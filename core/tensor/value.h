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
  // A sequence with a map for each row of a dense matrix, all with the same keys. It stays in this form, which costs
  // nothing for each row, until something asks for its items.
  static Value Table(Tensor keys, Tensor rows);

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
  // These two read a sequence without making all the items of a table.
  size_t item_count() const;
  Value item(size_t index) const;

  // What Table was given. For any other value, no tensor.
  Tensor table_keys() const;
  Tensor table_rows() const;

  // Releases what it holds, and becomes none.
  void Clear();

 private:
  struct Parts;

  [[noreturn]] void RefuseAs(Kind wanted) const;

  Kind kind_ = Kind::kNone;
  Tensor tensor_;
  std::shared_ptr<Parts> parts_;  // Of a sequence or a map.
};

void Print(std::string& out, Value::Kind kind);
void Print(std::string& out, const Value& value);

}  // namespace ortolan
