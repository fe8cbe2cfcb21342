#include "ops/microsoft/ragged_cache.h"

#include <algorithm>

#include "base/error.h"
#include "ops/attention/cache.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

Tensor Rows(const Tensor& of, int64_t entry, int64_t first, int64_t count) {
  return of.Sliced(0, entry, 1).Sliced(2, first, count);
}

bool AllAre(const Shape& values, int64_t value) { return std::ranges::count(values, value) == std::ssize(values); }

}  // namespace

RaggedCache::RaggedCache(Shape before, Shape after, int64_t length)
    : before_(std::move(before)), after_(std::move(after)), gone_(after_.size(), 0), dropped_(gone_), length_(length) {}

void RaggedCache::Slide(int64_t rows, int64_t window) {
  const int64_t group = rows - window + 1;
  const auto gone_after = [&](int64_t tokens) { return tokens <= rows ? 0 : CeilDivide(tokens - rows, group) * group; };
  slides_ = true;
  length_ = 0;
  for (size_t entry = 0; entry < after_.size(); ++entry) {
    gone_[entry] = gone_after(before_[entry]);
    dropped_[entry] = gone_after(after_[entry]) - gone_[entry];
    before_[entry] -= gone_[entry];
    after_[entry] -= gone_[entry];
    length_ = std::max(length_, after_[entry]);
  }
}

// If `earlier` is no tensor, `whole` already holds the earlier rows.
void RaggedCache::Append(const Context& context, const Tensor& earlier, const Tensor& fresh,
                         const Tensor& whole) const {
  if (earlier) Zero(context, whole);
  for (int64_t entry = 0; entry < fresh.dim(0); ++entry) {
    const int64_t start = before_[entry], fitting = std::min(fresh.dim(2), whole.dim(2) - start);
    if (earlier && start > 0) Copy(context, Rows(earlier, entry, 0, start), Rows(whole, entry, 0, start));
    if (fitting > 0) Copy(context, Rows(fresh, entry, 0, fitting), Rows(whole, entry, start, fitting));
  }
}

Tensor RaggedCache::Store(Call& call, size_t past, const Tensor& fresh, size_t present) const {
  const Context& context = call.context();
  const int64_t rows = call.Has(past) ? call.In(past).dim(2) : 0;
  for (const int64_t cached : before_) {
    Require(cached <= rows, "seqlens_k implies {} earlier tokens, but the past holds {}", cached, rows);
  }
  if (!slides_ && AllAre(before_, rows) && length_ == rows + fresh.dim(2))
    return ExtendCache(call, past, fresh, present);

  const auto temporary = [&](int64_t count) {
    return call.Temporary(fresh.type(), {fresh.dim(0), fresh.dim(1), count, fresh.dim(3)});
  };
  // The past is updated in place if it has room and no other value shares its memory.
  const Tensor earlier = call.Has(past) ? call.Take(past).tensor() : temporary(0);
  const int64_t kept_rows = slides_ ? rows : std::max(rows, length_);
  const bool in_place = kept_rows == rows && earlier.Exclusive() && earlier.dense();
  const Tensor kept = in_place ? earlier : call.Wants(present) ? call.Out(present) : temporary(kept_rows);
  call.Set(present, kept);
  if (AllAre(dropped_, 0)) {
    Append(context, in_place ? Tensor() : earlier, fresh, kept);
    return kept.Sliced(2, 0, length_);
  }
  Tensor whole = temporary(length_);
  Append(context, earlier, fresh, whole);
  if (!in_place) Zero(context, kept);
  for (int64_t entry = 0; entry < fresh.dim(0); ++entry) {
    const int64_t staying = after_[entry] - dropped_[entry];
    Copy(context, Rows(whole, entry, dropped_[entry], staying), Rows(kept, entry, 0, staying));
  }
  return whole;
}

Tensor RaggedCache::Columns(const Context& context, const Tensor& by_token) const {
  if (AllAre(gone_, 0)) return by_token.Sliced(3, 0, length_);
  const int64_t batch = std::ssize(gone_);
  Tensor columns(by_token.type(), {batch, by_token.dim(1), by_token.dim(2), length_}, context.memory());
  Zero(context, columns);
  for (int64_t entry = 0; entry < batch; ++entry) {
    Copy(context, by_token.Sliced(0, entry % by_token.dim(0), 1).Sliced(3, gone_[entry], after_[entry]),
         columns.Sliced(0, entry, 1).Sliced(3, 0, after_[entry]));
  }
  return columns;
}

}  // namespace ortolan
