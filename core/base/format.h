#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace ortolan {

// A type becomes printable by overloading Print beside its definition.
void Print(std::string& out, std::string_view text);
void Print(std::string& out, double number);

template <std::integral T>
void Print(std::string& out, T number) {
  out += std::to_string(number);
}

// Prints as [a, b, c].
template <class List>
  requires(!std::convertible_to<const List&, std::string_view> && requires(const List& list) { list.begin(); })
void Print(std::string& out, const List& list) {
  out += '[';
  const char* separator = "";
  for (const auto& item : list) {
    out += separator;
    Print(out, item);
    separator = ", ";
  }
  out += ']';
}

// Text from a model or a caller: printed in quotes, with control characters and broken UTF-8 escaped.
struct Quoted {
  std::string_view text;
};
void Print(std::string& out, Quoted quoted);

// Prints as "1.5 GiB".
struct ByteCount {
  uint64_t bytes;
};
void Print(std::string& out, ByteCount count);

// Erases an argument's type, so that a call site compiles to little code.
class FormatArgument {
 public:
  template <class T>
  FormatArgument(const T& value)
      : value_(&value),
        print_([](std::string& out, const void* erased) { Print(out, *static_cast<const T*>(erased)); }) {}

  void AppendTo(std::string& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::string&, const void*);
};

std::string FormatList(std::string_view pattern, std::initializer_list<FormatArgument> arguments);

// Replaces each {} in the pattern by the next argument.
template <class... Args>
std::string Format(std::string_view pattern, const Args&... arguments) {
  return FormatList(pattern, {arguments...});
}

}  // namespace ortolan
