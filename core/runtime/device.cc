#include "runtime/device.h"

#include <cstring>

#include "base/error.h"
#include "ops/common/tensors.h"

namespace ortolan {

bool SamePlace(const Device* a, const Device* b) {
  return a == b || (a != nullptr && b != nullptr && a->id() == b->id() && a->memory() == b->memory());
}

void Transfer(const Tensor& from, Tensor to) {
  Require(from.type() == to.type() && from.size() == to.size() && FitsDevices(to.type()), "cannot copy {} into {}",
          from, to);
  const Device *source = from.device(), *target = to.device();
  if (to.size() == 0 || (from.raw() == to.raw() && SamePlace(source, target))) return;
  if (source == nullptr && target == nullptr) {
    std::memmove(to.raw(), from.raw(), to.bytes());
  } else if (source != nullptr && target != nullptr && source->memory() != target->memory()) {
    const Tensor staged(from.type(), from.shape());
    source->Copy(from, staged);
    target->Copy(staged, to);
  } else {
    (target != nullptr ? target : source)->Copy(from, to);
  }
}

Tensor MovedTo(const Context& context, const Tensor& tensor, const Device* device) {
  if (SamePlace(tensor.device(), device)) return tensor;
  Tensor moved = device != nullptr ? device->Allocate(tensor.type(), tensor.shape())
                                   : Tensor(tensor.type(), tensor.shape(), context.memory());
  Transfer(Dense(context, tensor), moved);
  return moved;
}

}  // namespace ortolan
