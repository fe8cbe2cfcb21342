#include "tensor/deferred.h"

namespace ortolan {

Tensor Resolved(const Tensor& tensor) {
  if (!IsDeferred(tensor)) return tensor;
  const Tensor& elements = tensor.buffer().deferred()->Get();
  const int64_t offset = (tensor.raw() - elements.raw()) / static_cast<int64_t>(SizeOf(tensor.type()));
  return elements.Reinterpreted(tensor.type()).Strided(tensor.shape(), tensor.strides(), offset);
}

}  // namespace ortolan
