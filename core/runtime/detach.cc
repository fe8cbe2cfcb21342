#include "runtime/detach.h"

#include "ops/common/tensors.h"

namespace ortolan {
namespace {

bool IsDetached(const Tensor& tensor) {
  // A small slice should not keep a large buffer alive.
  return tensor.dense() && tensor.Exclusive() && tensor.buffer().allocator() == &Heap() &&
         tensor.bytes() >= tensor.buffer().capacity() / 2;
}

Tensor OnHeap(const Context& context, const Tensor& tensor) {
  Tensor copy(tensor.type(), tensor.shape());
  Copy(context, tensor, copy);
  return copy;
}

bool IsOnHeap(const Tensor& tensor) { return tensor.buffer().allocator() == &Heap(); }

}  // namespace

void Detach(const Context& context, Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone: break;
    case Value::Kind::kTensor:
      if (!IsDetached(value.tensor())) value = OnHeap(context, value.tensor());
      break;
    case Value::Kind::kSequence:
      if (const Tensor rows = value.table_rows(); rows && IsOnHeap(rows) && IsOnHeap(value.table_keys())) break;
      for (Value& item : value.mutable_items()) {
        context.CheckStop();
        Detach(context, item);
      }
      break;
    case Value::Kind::kMap:
      // The tensors of a map are read-only to the caller, so they may stay shared.
      if (const Tensor &keys = value.keys(), &mapped = value.mapped(); !IsOnHeap(keys) || !IsOnHeap(mapped)) {
        value = Value::Map(IsOnHeap(keys) ? keys : OnHeap(context, keys),
                           IsOnHeap(mapped) ? mapped : OnHeap(context, mapped));
      }
  }
}

}  // namespace ortolan
