// <charconv>, unlike strtod and printf, ignores the locale.

#include "ops/math/number_text.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/from_chars.h"

namespace ortolan {
namespace {

std::string_view Bare(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return text;
}

template <class T>
std::errc ParseWhole(std::string_view text, T& value) {
  const auto [end, error] = FromChars(text.data(), text.data() + text.size(), value);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

// The value of a number that is out of the range of a double: zero or infinity.
double LimitOf(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_of("eE"));
  double exponent = 0;
  if (digits.size() < text.size()) {
    const std::string_view written = Bare(text.substr(digits.size() + 1));
    if (ParseWhole(written, exponent) != std::errc()) exponent = written.starts_with('-') ? -INFINITY : INFINITY;
  }
  exponent += static_cast<double>(std::min(digits.find('.'), digits.size())) -
              static_cast<double>(digits.find_first_of("123456789"));
  return std::copysign(exponent > 0 ? INFINITY : 0.0, text.starts_with('-') ? -1.0 : 1.0);
}

void Parse(std::string_view original, DataType type, void* destination, Rounding rounding) {
  const std::string_view text = Bare(original);
  const auto store = [&]<class T>(T value) { Convert(TypeOf<T>(), &value, type, destination, 1, rounding); };
  if (int64_t whole = 0; IsInteger(type) && ParseWhole(text, whole) == std::errc()) return store(whole);
  if (uint64_t whole = 0; IsInteger(type) && ParseWhole(text, whole) == std::errc()) return store(whole);
  double value = 0;
  const std::errc error = ParseWhole(text, value);
  Require(error != std::errc::invalid_argument, "cannot convert the string {} to {}", Quoted{original}, type);
  store(error == std::errc() ? value : LimitOf(text));
}

template <class T>
std::string ToText(DataType type, const void* source) {
  T value{};
  Convert(type, source, TypeOf<T>(), &value, 1);
  char text[32];
  if constexpr (std::is_integral_v<T>) {
    return {text, std::to_chars(text, std::end(text), value).ptr};
  } else {
    if (std::isnan(value)) return "NaN";
    if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
    // Eight digits, as onnxruntime prints them: pipelines look such strings up among their categories.
    return {text, std::to_chars(text, std::end(text), value, std::chars_format::general, 8).ptr};
  }
}

}  // namespace

void ParseNumbers(const Context& context, const Tensor& texts, Tensor numbers, Rounding rounding) {
  context.ParallelFor(texts.size(), 150, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      Parse(texts.data<std::string>()[i], numbers.type(), numbers.raw() + i * SizeOf(numbers.type()), rounding);
    }
  });
}

void PrintNumbers(const Context& context, const Tensor& numbers, Tensor texts) {
  const DataType type = numbers.type();
  const auto print = IsFloat(type) ? ToText<double> : IsSigned(type) ? ToText<int64_t> : ToText<uint64_t>;
  context.ParallelFor(texts.size(), 200, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      texts.data<std::string>()[i] = print(type, numbers.raw() + i * SizeOf(type));
    }
  });
}

}  // namespace ortolan
