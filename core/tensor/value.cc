#include "tensor/value.h"

#include <mutex>

#include "base/error.h"
#include "base/memory/memory_guard.h"

namespace ortolan {

struct Value::Parts {
  Tensor keys, values;  // Of a map, or of a table.
  std::vector<Value> items;
  std::mutex making_items;  // Several runs may read one table.
};

Value Value::Sequence(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::kSequence;
  value.parts_ = std::make_shared<Parts>();
  value.parts_->items = std::move(items);
  return value;
}

Value Value::Map(Tensor keys, Tensor values) {
  Require(keys.rank() == 1 && keys.shape() == values.shape() && keys.dense() && values.dense(),
          "a map needs one value for each key, got {} and {}", keys, values);
  Value value = Table(std::move(keys), std::move(values));
  value.kind_ = Kind::kMap;
  return value;
}

Value Value::Table(Tensor keys, Tensor rows) {
  Value value = Sequence({});
  value.parts_->keys = std::move(keys);
  value.parts_->values = std::move(rows);
  return value;
}

Tensor Value::table_keys() const { return kind_ == Kind::kSequence ? parts_->keys : Tensor(); }
Tensor Value::table_rows() const { return kind_ == Kind::kSequence ? parts_->values : Tensor(); }

size_t Value::item_count() const {
  if (kind_ != Kind::kSequence) RefuseAs(Kind::kSequence);
  return parts_->keys ? parts_->values.dim(0) : parts_->items.size();
}

Value Value::item(size_t index) const {
  if (kind_ != Kind::kSequence) RefuseAs(Kind::kSequence);
  if (!parts_->keys) return parts_->items[index];
  const int64_t size = parts_->keys.size();
  return Map(parts_->keys, parts_->values.Strided({size}, {1}, static_cast<int64_t>(index) * size));
}

const std::vector<Value>& Value::items() const {
  const size_t count = item_count();
  std::vector<Value>& items = parts_->items;
  if (!parts_->keys) return items;
  const std::scoped_lock lock(parts_->making_items);
  if (items.size() < count) ClaimMemory(count * (sizeof(Value) + sizeof(Parts)));
  while (items.size() < count) items.push_back(item(items.size()));
  return items;
}

std::vector<Value>& Value::mutable_items() {
  const std::vector<Value>& now = items();
  const bool copies = parts_.use_count() > 1 || parts_->keys;
  if (copies || now.size() == now.capacity()) ClaimMemory(2 * now.size() * sizeof(Value));
  if (copies) *this = Sequence(now);
  return parts_->items;
}

const Tensor& Value::keys() const {
  if (kind_ != Kind::kMap) RefuseAs(Kind::kMap);
  return parts_->keys;
}

const Tensor& Value::mapped() const {
  if (kind_ != Kind::kMap) RefuseAs(Kind::kMap);
  return parts_->values;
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
