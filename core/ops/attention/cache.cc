#include "ops/attention/cache.h"

#include "ops/common/tensors.h"
#include "tensor/cache_memory.h"

namespace ortolan {
namespace {

Tensor Extended(Call& call, const Tensor& past, const Tensor& fresh, bool lasting) {
  const int64_t before = past.dim(2), count = fresh.dim(2);
  Tensor whole = lasting ? Lengthened(past, count) : Tensor();
  if (!whole) {
    const Shape shape = {fresh.dim(0), fresh.dim(1), before + count, fresh.dim(3)};
    whole = lasting ? NewCache(fresh.type(), shape, IsCache(past)) : call.Temporary(fresh.type(), shape);
    Copy(call.context(), past, whole.Sliced(2, 0, before));
  }
  Copy(call.context(), fresh, whole.Sliced(2, before, count));
  return whole;
}

}  // namespace

Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present) {
  Tensor whole = call.Has(past) ? Extended(call, call.In(past), fresh, call.Wants(present)) : fresh;
  call.Set(present, whole);
  return whole;
}

}  // namespace ortolan
