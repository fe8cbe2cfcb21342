#include "ops/index/distinct.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <string>

#include "base/threads/pacer.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;
constexpr int64_t kCyclesOfMiss = 200;  // The cost of a cache miss.

uint64_t KeyOf(double number) {
  if (std::isnan(number)) return UINT64_MAX;
  const auto bits = std::bit_cast<uint64_t>(number == 0 ? 0.0 : number);
  return bits & kSignBit ? ~bits : bits | kSignBit;
}

// Unsigned integers in the same order as the numbers of a dense tensor. A complex number has two.
Tensor KeysOf(const Context& context, Tensor numbers) {
  using enum DataType;
  if (numbers.type() == kComplex64 || numbers.type() == kComplex128) {
    const DataType part = numbers.type() == kComplex64 ? kFloat32 : kFloat64;
    return KeysOf(context, Tensor::Borrow(part, {numbers.size(), 2}, numbers.raw(), nullptr));
  }
  const DataType wide = IsFloat(numbers.type()) ? kFloat64 : IsSigned(numbers.type()) ? kInt64 : kUint64;
  numbers = Converted(context, numbers, wide);
  if (wide == kUint64) return numbers;
  Tensor keys(kUint64, numbers.shape(), context.memory());
  context.ParallelFor(keys.size(), 2, [&](Chunk chunk) {
    uint64_t* const out = keys.data<uint64_t>();
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      out[i] = wide == kFloat64 ? KeyOf(numbers.data<double>()[i]) : numbers.data<int64_t>()[i] ^ kSignBit;
    }
  });
  return keys;
}

// The slices along an axis, as rows that can be hashed and compared whatever their type.
class Slices {
 public:
  Slices(const Context& context, const Tensor& tensor, int64_t axis) {
    const int64_t outer = tensor.SizeOfAxes(0, axis), inner = tensor.SizeOfAxes(axis + 1, tensor.rank());
    rows_ = Dense(context, tensor.ViewAs({outer, tensor.dim(axis), inner}).Permuted(Shape{1, 0, 2}));
    if (tensor.type() == DataType::kString) {
      strings_ = rows_.data<std::string>();
    } else {
      rows_ = KeysOf(context, rows_);
      keys_ = rows_.data<uint64_t>();
    }
    width_ = rows_.size() / std::max<int64_t>(tensor.dim(axis), 1);
  }

  // The hash of a row. Use its high bits, which are the well mixed ones.
  uint64_t Hash(int64_t row) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    uint64_t hash = 0;
    for (int64_t i = row * width_; i < (row + 1) * width_; ++i) {
      hash += strings_ != nullptr ? std::hash<std::string>()(strings_[i]) : keys_[i];
      hash = (hash ^ hash >> 32) * kGoldenRatio;
    }
    return hash;
  }

  std::strong_ordering Compare(int64_t a, int64_t b) const {
    for (int64_t i = 0; i < width_; ++i) {
      const int64_t left = a * width_ + i, right = b * width_ + i;
      const auto order = strings_ != nullptr ? strings_[left] <=> strings_[right] : keys_[left] <=> keys_[right];
      if (order != 0) return order;
    }
    return std::strong_ordering::equal;
  }

  // The worst-case cost of hashing or comparing a row.
  int64_t Cycles() const { return kCyclesOfMiss + 4 * width_; }

  // A short sort key, which decides most comparisons without reading the rows.
  uint64_t LeadingKey(int64_t row) const { return keys_ != nullptr && width_ > 0 ? keys_[row * width_] : 0; }

 private:
  Tensor rows_;
  const std::string* strings_ = nullptr;
  const uint64_t* keys_ = nullptr;
  int64_t width_;
};

// Numbers the slices by first occurrence, through a hash table, and returns how many are distinct.
int64_t Number(const Context& context, const Slices& slices, std::span<int64_t> numbers, int64_t* first_places) {
  const uint64_t capacity = std::bit_ceil(2 * numbers.size() + 2);
  const int shift = std::countl_zero(capacity) + 1;
  Tensor table(DataType::kInt64, {static_cast<int64_t>(capacity)}, context.memory());
  Copy(context, Tensor::Scalar<int64_t>(-1), table);
  int64_t* const slots = table.data<int64_t>();
  int64_t count = 0;
  Pacer pacer(context);
  for (int64_t row = 0; row < std::ssize(numbers); ++row) {
    uint64_t slot = slices.Hash(row) >> shift;
    for (;; slot = (slot + 1) & (capacity - 1)) {
      pacer.Spend(slices.Cycles());
      if (slots[slot] < 0 || slices.Compare(first_places[slots[slot]], row) == 0) break;
    }
    if (slots[slot] < 0) first_places[slots[slot] = count++] = row;
    numbers[row] = slots[slot];
  }
  return count;
}

// Numbers them again, in rising order.
void Sort(const Context& context, const Slices& slices, std::span<int64_t> numbers, std::span<int64_t> first_places) {
  struct Entry {
    uint64_t key;
    int64_t place;
  };
  const int64_t count = std::ssize(first_places);
  const Scratch<Entry> entries(context, count);
  std::transform(first_places.begin(), first_places.end(), entries.data(),
                 [&](int64_t place) { return Entry{slices.LeadingKey(place), place}; });
  Pacer pacer(context);
  std::sort(entries.data(), entries.data() + count, [&](Entry a, Entry b) {
    pacer.Spend(slices.Cycles());
    return a.key != b.key ? a.key < b.key : slices.Compare(a.place, b.place) < 0;
  });
  const Scratch<int64_t> renumbered(context, count);
  for (int64_t i = 0; i < count; ++i) {
    pacer.Spend(kCyclesOfMiss);
    first_places[i] = entries.data()[i].place;
    renumbered.data()[numbers[first_places[i]]] = i;
  }
  for (int64_t& number : numbers) {
    pacer.Spend(kCyclesOfMiss);
    number = renumbered.data()[number];
  }
}

}  // namespace

Distinct FindDistinct(const Context& context, const Tensor& tensor, int64_t axis, bool sorted) {
  const auto list = [&](int64_t size) { return Tensor(DataType::kInt64, {size}, context.memory()); };
  const Slices slices(context, tensor, axis);
  Tensor numbers = list(tensor.dim(axis)), first_places = list(tensor.dim(axis));
  const int64_t count = Number(context, slices, numbers.values<int64_t>(), first_places.data<int64_t>());
  first_places = first_places.Sliced(0, 0, count);
  if (sorted) Sort(context, slices, numbers.values<int64_t>(), first_places.values<int64_t>());
  Tensor counts = list(count);
  Zero(context, counts);
  Pacer pacer(context);
  for (const int64_t number : numbers.values<int64_t>()) {
    pacer.Spend(kCyclesOfMiss);
    ++counts.data<int64_t>()[number];
  }
  return {first_places, counts, numbers};
}

}  // namespace ortolan
