#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

Tensor Step::Out(size_t output) {
  Tensor tensor = IsResult(output) ? run_.result(results_[output], OutType(output), OutShape(output))
                                   : Temporary(OutType(output), OutShape(output));
  Set(output, tensor);
  return tensor;
}

Tensor Step::OutInOrder(size_t output, std::span<const int64_t> order) {
  const Shape& shape = OutShape(output);
  Shape moving;
  for (const int64_t axis : order) {
    if (shape[axis] != 1) moving.push_back(axis);
  }
  if (std::ranges::is_sorted(moving)) return Out(output);
  Tensor tensor = Temporary(OutType(output), shape, order);
  Set(output, tensor);
  return tensor;
}

bool Writable(const Tensor& tensor) { return tensor.device() != nullptr && tensor.Exclusive() && tensor.DenseOrder(); }

}  // namespace ortolan::cuda
