#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace ortolan {

struct Attribute {
  using Data = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                            std::vector<std::string>>;

  Attribute(std::string_view name, Data data);
  Attribute(std::string_view name, const char* text);
  Attribute(std::string_view name, std::span<const int64_t> integers);
  Attribute(std::string_view name, std::vector<int64_t> integers);
  Attribute(std::string_view name, DataType type);
  template <class T>
    requires std::is_arithmetic_v<T>
  Attribute(std::string_view name, T number)
      : Attribute(name, Data(static_cast<std::conditional_t<std::integral<T>, int64_t, float>>(number))) {}
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();

  std::string name;
  Data data;
};

// A node's settings. A getter throws if the attribute has another type, or is missing and has no default.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  const Attribute* Find(std::string_view name) const;
  const std::vector<Attribute>& all() const { return attributes_; }

  int64_t Int(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t fallback) const { return Has(name) ? Int(name) : fallback; }
  bool Flag(std::string_view name, bool fallback = false) const { return Int(name, fallback ? 1 : 0) != 0; }
  float Float(std::string_view name) const;
  float Float(std::string_view name, float fallback) const { return Has(name) ? Float(name) : fallback; }
  const std::string& String(std::string_view name) const;
  std::string String(std::string_view name, std::string_view fallback) const;
  const Tensor& TensorNamed(std::string_view name) const;
  // A missing type, or 0, gives the fallback.
  DataType Type(std::string_view name, DataType fallback) const;

  // A missing list is empty.
  std::vector<int64_t> Ints(std::string_view name) const;
  std::vector<float> Floats(std::string_view name) const;
  std::vector<std::string> Strings(std::string_view name) const;

  // The place of a string among `choices`, as an enum that lists them in the same order.
  template <class Enum>
  Enum Choice(std::string_view name, std::string_view fallback, std::initializer_list<std::string_view> choices) const {
    return static_cast<Enum>(IndexAmong(name, fallback, choices));
  }

  void Set(Attribute attribute);
  void Remove(std::string_view name);

  friend bool operator==(const Attributes& a, const Attributes& b);

 private:
  template <class T>
  const T& Get(std::string_view name, std::string_view kind) const;
  int IndexAmong(std::string_view name, std::string_view fallback,
                 std::initializer_list<std::string_view> choices) const;

  std::vector<Attribute> attributes_;
};

}  // namespace ortolan
