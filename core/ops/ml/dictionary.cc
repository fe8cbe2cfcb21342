#include "ops/ml/dictionary.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "ops/common/tensors.h"

namespace ortolan {

Dictionary::Dictionary(Tensor keys) : keys_(std::move(keys)) {
  if (keys_.type() == DataType::kString) {
    strings_.reserve(size());
    for (int64_t i = 0; i < size(); ++i) strings_[keys_.data<std::string>()[i]] = i;
    return;
  }
  Require(IsNumber(keys_.type()), "needs a list of strings or of numbers to look things up in");
  const Tensor codes = Codes(Context(), keys_);
  if (size() == 0) return;
  const auto [lowest, highest] = std::ranges::minmax(codes.values<int64_t>());
  lowest_ = lowest;
  if (const uint64_t range = highest - lowest_; range < 4 * static_cast<uint64_t>(size()) + 64) {
    places_.assign(range + 1, size());
    for (int64_t i = 0; i < size(); ++i) places_[codes.data<int64_t>()[i] - lowest_] = i;
    return;
  }
  numbers_.reserve(size());
  for (int64_t i = 0; i < size(); ++i) numbers_[codes.data<int64_t>()[i]] = i;
}

bool Dictionary::HasEqualKeys() const {
  const size_t placed = places_.size() - std::ranges::count(places_, size());
  return std::cmp_less(strings_.size() + numbers_.size() + placed, size());
}

void Dictionary::RequireComparable(DataType type) const {
  Require(keys_.type() == DataType::kString ? type == DataType::kString : IsNumber(type),
          "cannot look up {} among keys of {}", type, keys_.type());
}

// Maps numbers to integer keys, which are equal exactly where the numbers are.
Tensor Dictionary::Codes(const Context& context, const Tensor& numbers) const {
  if (!IsFloat(keys_.type())) return Converted(context, numbers, DataType::kInt64);
  const Tensor reals = Dense(context, Converted(context, numbers, DataType::kFloat64));
  Tensor codes(DataType::kInt64, numbers.shape(), context.memory());
  int64_t* code = codes.data<int64_t>();
  for (const double value : reals.values<double>())
    *code++ = std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0);
  return codes;
}

Tensor Dictionary::Find(const Context& context, const Tensor& x) const {
  RequireComparable(x.type());
  Tensor places(DataType::kInt64, x.shape(), context.memory());
  // One column of a table is read where it lies.
  const auto find_all = [&]<class Key>(const Tensor& wanted, double cycles, auto find) {
    const Tensor line = wanted.dense() ? Tensor() : Reshaped(context, wanted, {wanted.size()});
    const Key* keys = (line ? line : wanted).data<Key>();
    const int64_t step = line ? line.stride(0) : 1;
    context.ParallelFor(x.size(), cycles, [=, place = places.data<int64_t>()](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) place[i] = find(keys[i * step]);
    });
  };
  const int64_t none = size();
  const auto in = [none](const auto& table) {
    return [none, &table](const auto& key) {
      const auto found = table.find(key);
      return found == table.end() ? none : found->second;
    };
  };
  if (x.type() == DataType::kString) {
    find_all.operator()<std::string>(x, 30, in(strings_));
  } else if (places_.empty()) {
    find_all.operator()<int64_t>(Codes(context, x), 30, in(numbers_));
  } else {
    find_all.operator()<int64_t>(Codes(context, x), 2, [&](uint64_t code) {
      return code - lowest_ < places_.size() ? places_[code - lowest_] : none;
    });
  }
  return places;
}

}  // namespace ortolan
