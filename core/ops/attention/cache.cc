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
    whole = lasting ? NewCache(past.type(), shape, IsCache(past)) : call.Temporary(past.type(), shape);
    Copy(call.context(), past, whole.Sliced(2, 0, before));
  }
  Copy(call.context(), Converted(call.context(), fresh, past.type()), whole.Sliced(2, before, count));
  return whole;
}

}  // namespace

DataType CacheType(const Shapes& io, size_t past, DataType fresh) {
  const DataType kept = io.Has(past) ? io.In(past).type : DataType::kUnknown;
  if (kept == DataType::kUnknown) return fresh;
  Require(kept == fresh || (IsHalfFloat(kept) && fresh == DataType::kFloat32),
          "a cache of {} cannot take keys or values of {}", kept, fresh);
  return kept;
}

Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present) {
  Tensor whole = call.Has(past) ? Extended(call, call.In(past), fresh, call.Wants(present)) : fresh;
  call.Set(present, whole);
  return whole;
}

}  // namespace ortolan
