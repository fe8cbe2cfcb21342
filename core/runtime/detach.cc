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

// A map reaches the caller as a copy in its own language, so its tensors may stay shared.
Tensor OutOfArena(const Context& context, const Tensor& tensor) {
  return tensor.buffer().allocator() == &Heap() ? tensor : OnHeap(context, tensor);
}

}  // namespace

void Detach(const Context& context, Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone: break;
    case Value::Kind::kTensor:
      if (!IsDetached(value.tensor())) value = OnHeap(context, value.tensor());
      break;
    case Value::Kind::kSequence:
      for (Value& item : value.mutable_items()) {
        context.CheckStop();
        Detach(context, item);
      }
      break;
    case Value::Kind::kMap: value = Value::Map(OutOfArena(context, value.keys()), OutOfArena(context, value.mapped()));
  }
}

}  // namespace ortolan
