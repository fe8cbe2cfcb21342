#include "graph/recipe.h"

#include <bit>

namespace ortolan {

void Recipe::AddTo(Digester& digester, FunctionRef<void(const Tensor&)> add_elements) const {
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      digester.Add(static_cast<int64_t>(value.type())).Add(value.shape());
      if (value) add_elements(value);
    } else if constexpr (std::is_same_v<T, float>) {
      digester.Add(std::bit_cast<int32_t>(value));
    } else if constexpr (std::is_same_v<T, std::vector<float>>) {
      digester.Add(std::ssize(value));
      for (const float number : value) digester.Add(std::bit_cast<int32_t>(number));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      digester.Add(std::ssize(value));
      for (const std::string& text : value) digester.Add(text);
    } else {
      digester.Add(value);
    }
  };
  digester.Add(step).Add(node != nullptr ? std::ssize(node->attributes.all()) : -1);
  if (node != nullptr) {
    digester.Add(node->op);
    for (const Attribute& attribute : node->attributes.all()) {
      digester.Add(attribute.name).Add(static_cast<int64_t>(attribute.data.index()));
      std::visit(add, attribute.data);
    }
  }
  for (const Tensor& input : inputs) add(input);
}

}  // namespace ortolan
