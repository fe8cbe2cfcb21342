#include "tensor/value.h"

#include "base/error.h"
#include "base/memory/memory_guard.h"

namespace ortolan {

Value Value::Sequence(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::kSequence;
  value.parts_ = std::make_shared<std::vector<Value>>(std::move(items));
  return value;
}

Value Value::Map(Tensor keys, Tensor values) {
  Require(keys.rank() == 1 && keys.shape() == values.shape() && keys.dense() && values.dense(),
          "a map needs one value for each key, got {} and {}", keys, values);
  Value value = Sequence({std::move(keys), std::move(values)});
  value.kind_ = Kind::kMap;
  return value;
}

const std::vector<Value>& Value::items() const {
  if (kind_ != Kind::kSequence) RefuseAs(Kind::kSequence);
  return *parts_;
}

std::vector<Value>& Value::mutable_items() {
  if (kind_ != Kind::kSequence) RefuseAs(Kind::kSequence);
  const bool shared = parts_.use_count() > 1;
  if (shared || parts_->size() == parts_->capacity()) ClaimMemory(2 * parts_->size() * sizeof(Value));
  if (shared) parts_ = std::make_shared<std::vector<Value>>(*parts_);
  return *parts_;
}

const Tensor& Value::keys() const {
  if (kind_ != Kind::kMap) RefuseAs(Kind::kMap);
  return parts_->front().tensor();
}

const Tensor& Value::mapped() const {
  if (kind_ != Kind::kMap) RefuseAs(Kind::kMap);
  return parts_->back().tensor();
}

void Value::Clear() {
  kind_ = Kind::kNone;
  std::destroy_at(&tensor_);
  std::construct_at(&tensor_);
  parts_.reset();
}

void Value::RefuseAs(Kind wanted) const { Refuse("needs {}, got {}", wanted, *this); }

void Print(std::string& out, Value::Kind kind) {
  constexpr std::string_view kNames[] = {"no value", "a tensor", "a sequence", "a map"};
  out += kNames[static_cast<size_t>(kind)];
}

void Print(std::string& out, const Value& value) {
  if (value.is_tensor()) {
    Print(out, value.tensor());
  } else {
    Print(out, value.kind());
  }
}

}  // namespace ortolan
