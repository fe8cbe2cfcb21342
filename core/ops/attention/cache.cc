#include "ops/attention/cache.h"

#include "ops/shape/layout.h"

namespace ortolan {

Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present) {
  Tensor whole = fresh;
  if (call.Has(past)) {
    Shape shape = fresh.shape();
    shape[shape.size() - 2] += call.In(past).dim(-2);
    whole = call.Wants(present) ? call.Out(present, shape) : call.Temporary(fresh.type(), shape);
    const Tensor* parts[] = {&call.In(past), &fresh};
    if (whole.size() > 0) Concatenate(call.context(), parts, -2, whole);
  }
  call.Set(present, whole);
  return whole;
}

}  // namespace ortolan
