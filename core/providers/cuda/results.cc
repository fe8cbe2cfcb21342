#include "providers/cuda/results.h"

#include "ops/common/tensors.h"
#include "providers/cuda/ops/tensors.h"

namespace ortolan::cuda {

Tensor Results::Get(size_t output, DataType type, const Shape& shape) {
  if (tensors_[output]) return tensors_[output];
  void* data = nullptr;
  const OrtolanStatus status = run_.output(run_.host, output, shape.data(), static_cast<int32_t>(shape.size()), &data);
  if (status != ORTOLAN_OK) throw CallerFailed{status};
  return tensors_[output] = Tensor::Borrow(type, shape, data, nullptr, on_host_[output] != 0 ? nullptr : &gpu_);
}

void Results::Deliver(const RunContext& context, size_t output, const Tensor& value) {
  const Tensor result = Get(output, value.type(), value.shape());
  if (result.raw() == value.raw() && value.dense()) return;
  if (result.device() != nullptr) return Copy(context.stream, value, result);
  ortolan::Copy(context, value, result);
}

}  // namespace ortolan::cuda
