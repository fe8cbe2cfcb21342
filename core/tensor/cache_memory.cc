#include "tensor/cache_memory.h"

#include <atomic>
#include <new>

#include "base/integer.h"

namespace ortolan {
namespace {

// The header of a cache's buffer, stored just before its elements.
struct alignas(kAlignment) Ledger {
  std::atomic<int64_t> taken_rows;
  int64_t rows;
  bool roomy;
};

class CacheAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override { return new (Heap().Allocate(sizeof(Ledger) + bytes)) Ledger() + 1; }
  void Free(void* block, size_t bytes) noexcept override {
    Heap().Free(static_cast<Ledger*>(block) - 1, sizeof(Ledger) + bytes);
  }
};

constinit CacheAllocator cache_allocator;

// Null for a tensor in other memory.
Ledger* LedgerOf(const Tensor& tensor) {
  const Buffer& buffer = tensor.buffer();
  return buffer.allocator() == &cache_allocator ? reinterpret_cast<Ledger*>(buffer.data()) - 1 : nullptr;
}

Shape WithRows(Shape shape, int64_t rows) {
  shape[shape.size() - 2] = rows;
  return shape;
}

}  // namespace

Tensor NewCache(DataType type, const Shape& shape, bool roomy) {
  // Capacity grows by half, so on average two old rows are copied for each new one.
  constexpr int64_t kLeastSpareRows = 32;
  const int64_t taken = shape[shape.size() - 2];
  const int64_t rows = roomy ? CheckedAdd(taken, std::max(taken / 2, kLeastSpareRows)) : taken;
  const Tensor all(type, WithRows(shape, rows), cache_allocator);
  Ledger& ledger = *LedgerOf(all);
  ledger.taken_rows = taken;
  ledger.rows = rows;
  ledger.roomy = roomy;
  return all.Strided(shape, all.strides());
}

bool IsCache(const Tensor& tensor) {
  const Ledger* ledger = LedgerOf(tensor);
  if (ledger == nullptr || tensor.rank() < 2 || tensor.size() == 0 || tensor.raw() != tensor.buffer().data()) {
    return false;
  }
  int64_t stride = 1;
  for (int64_t axis = tensor.rank() - 1; axis >= 0; --axis) {
    const int64_t size = axis == tensor.rank() - 2 ? ledger->rows : tensor.shape()[axis];
    if (size != 1 && tensor.strides()[axis] != stride) return false;
    stride *= size;
  }
  return stride * SizeOf(tensor.type()) == tensor.buffer().capacity();
}

bool SharesCache(const Tensor& tensor) {
  const Ledger* ledger = LedgerOf(tensor);
  return ledger != nullptr && ledger->roomy;
}

Tensor Lengthened(const Tensor& cache, int64_t rows) {
  if (!IsCache(cache)) return {};
  Ledger& ledger = *LedgerOf(cache);
  int64_t taken = cache.dim(-2);
  if (rows > ledger.rows - taken || !ledger.taken_rows.compare_exchange_strong(taken, taken + rows)) return {};
  return cache.Strided(WithRows(cache.shape(), taken + rows), cache.strides());
}

}  // namespace ortolan
