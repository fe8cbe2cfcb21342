#include "graph/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace ortolan {
namespace {

bool Same(const Attribute::Data& a, const Attribute::Data& b) {
  const auto same_as_b = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return Identical(value, std::get<T>(b));
    } else {
      return value == std::get<T>(b);
    }
  };
  return a.index() == b.index() && std::visit(same_as_b, a);
}

}  // namespace

Attribute::Attribute(std::string_view name, Data data) : name(name), data(std::move(data)) {}
Attribute::Attribute(std::string_view name, const char* text) : name(name), data(std::string(text)) {}
Attribute::Attribute(std::string_view name, std::span<const int64_t> integers)
    : name(name), data(std::vector<int64_t>(integers.begin(), integers.end())) {}
Attribute::Attribute(std::string_view name, std::vector<int64_t> integers) : name(name), data(std::move(integers)) {}
Attribute::Attribute(std::string_view name, DataType type) : name(name), data(static_cast<int64_t>(type)) {}
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

Attributes::Attributes(std::initializer_list<Attribute> attributes) : attributes_(attributes) {}

const Attribute* Attributes::Find(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found == attributes_.end() ? nullptr : &*found;
}

template <class T>
const T& Attributes::Get(std::string_view name, std::string_view kind) const {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr) Refuse("the attribute {} is missing", Quoted{name});
  const T* value = std::get_if<T>(&attribute->data);
  if (value == nullptr) Refuse("the attribute {} must be {}", Quoted{name}, kind);
  return *value;
}

int64_t Attributes::Int(std::string_view name) const { return Get<int64_t>(name, "an integer"); }
float Attributes::Float(std::string_view name) const { return Get<float>(name, "a float"); }
const std::string& Attributes::String(std::string_view name) const { return Get<std::string>(name, "a string"); }
const Tensor& Attributes::TensorNamed(std::string_view name) const { return Get<Tensor>(name, "a tensor"); }

std::string Attributes::String(std::string_view name, std::string_view fallback) const {
  return Has(name) ? String(name) : std::string(fallback);
}

DataType Attributes::Type(std::string_view name, DataType fallback) const {
  const int64_t number = Int(name, 0);
  return number == 0 ? fallback : ToDataType(number);
}

std::vector<int64_t> Attributes::Ints(std::string_view name) const {
  return Has(name) ? Get<std::vector<int64_t>>(name, "a list of integers") : std::vector<int64_t>();
}

std::vector<float> Attributes::Floats(std::string_view name) const {
  return Has(name) ? Get<std::vector<float>>(name, "a list of floats") : std::vector<float>();
}

std::vector<std::string> Attributes::Strings(std::string_view name) const {
  return Has(name) ? Get<std::vector<std::string>>(name, "a list of strings") : std::vector<std::string>();
}

int Attributes::IndexAmong(std::string_view name, std::string_view fallback,
                           std::initializer_list<std::string_view> choices) const {
  const std::string text = String(name, fallback);
  const auto* found = std::ranges::find(choices, text);
  Require(found != choices.end(), "the attribute {} is {}, which is none of {}", Quoted{name}, Quoted{text}, choices);
  return static_cast<int>(found - choices.begin());
}

void Attributes::Set(Attribute attribute) {
  Remove(attribute.name);
  attributes_.push_back(std::move(attribute));
}

void Attributes::Remove(std::string_view name) {
  std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
}

bool operator==(const Attributes& a, const Attributes& b) {
  return a.attributes_.size() == b.attributes_.size() && std::ranges::all_of(a.attributes_, [&](const Attribute& one) {
           const Attribute* other = b.Find(one.name);
           return other != nullptr && Same(one.data, other->data);
         });
}

}  // namespace ortolan
