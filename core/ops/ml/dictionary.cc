#include "ops/ml/dictionary.h"

#include <bit>
#include <cmath>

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
  numbers_.reserve(size());
  for (int64_t i = 0; i < size(); ++i) numbers_[codes.data<int64_t>()[i]] = i;
}

void Dictionary::RequireComparable(DataType type) const {
  Require(keys_.type() == DataType::kString ? type == DataType::kString : IsNumber(type),
          "cannot look up {} among keys of {}", type, keys_.type());
}

// Maps numbers to integer keys, which are equal exactly where the numbers are.
Tensor Dictionary::Codes(const Context& context, const Tensor& numbers) const {
  if (!IsFloat(keys_.type())) return Converted(context, numbers, DataType::kInt64);
  const Tensor reals = Converted(context, numbers, DataType::kFloat64);
  Tensor codes(DataType::kInt64, numbers.shape(), context.memory());
  int64_t* code = codes.data<int64_t>();
  for (const double value : reals.values<double>())
    *code++ = std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0);
  return codes;
}

Tensor Dictionary::Find(const Context& context, const Tensor& x) const {
  RequireComparable(x.type());
  Tensor places(DataType::kInt64, x.shape(), context.memory());
  const auto find_all = [&](const auto& table, const auto* wanted) {
    context.ParallelFor(x.size(), 30, [&, place = places.data<int64_t>()](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const auto found = table.find(wanted[i]);
        place[i] = found == table.end() ? size() : found->second;
      }
    });
  };
  if (x.type() == DataType::kString) {
    find_all(strings_, x.data<std::string>());
  } else {
    find_all(numbers_, Codes(context, x).data<int64_t>());
  }
  return places;
}

}  // namespace ortolan
