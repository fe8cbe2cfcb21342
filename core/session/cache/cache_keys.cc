#include "session/cache/cache_keys.h"

#include <algorithm>
#include <bit>

#include "base/cpu/cpu.h"
#include "ops/common/tensors.h"
#include "tensor/deferred.h"

namespace ortolan {
namespace {

// The config entries that have no bearing on the weights. Every other one counts, so a new entry is safe by default.
constexpr std::string_view kEntriesBesideWeights[] = {"ortolan.cache_dir",
                                                      "ortolan.cache_max_bytes",
                                                      "ortolan.grow_caches",
                                                      "ortolan.map_weights",
                                                      "ortolan.use_arena",
                                                      "session.disable_cpu_ep_fallback",
                                                      "session.model_external_initializers_file_folder_path"};

void AddTensor(Digester& digester, const Tensor& tensor, const Context& context) {
  digester.Add(static_cast<int64_t>(tensor.type())).Add(tensor.shape());
  if (!tensor) return;
  if (IsDeferred(tensor)) {
    digester.Add(WeightLoader::KeyOf(tensor));
  } else if (const Tensor dense = Dense(context, tensor); dense.type() == DataType::kString) {
    for (const std::string& text : dense.values<std::string>()) digester.Add(text);
  } else {
    digester.Add(DigestOf({dense.raw(), dense.bytes()}, context));
  }
}

void AddAttribute(Digester& digester, const Attribute& attribute, const Context& context) {
  digester.Add(attribute.name).Add(static_cast<int64_t>(attribute.data.index()));
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      AddTensor(digester, value, context);
    } else if constexpr (std::is_same_v<T, float>) {
      digester.Add(std::bit_cast<int32_t>(value));
    } else if constexpr (std::is_same_v<T, std::vector<float>>) {
      digester.Add(DigestOf(std::as_bytes(std::span(value))));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      for (const std::string& text : value) digester.Add(text);
    } else {
      digester.Add(value);
    }
  };
  std::visit(add, attribute.data);
}

}  // namespace

Digest DigestOfSettings(const ModelSource& source, const SessionOptions& options, const Context& context) {
  Digester digester;
  digester.Add(SourceDigest())
      .Add(int64_t{sizeof(size_t)})
      .Add(static_cast<int64_t>(kBuiltIsa))
      .Add(static_cast<int64_t>(ActiveIsa()));
  for (const Omission& omission : kOmissions) digester.Add(omission.operators);
  digester.Add(CoreCaches().level1).Add(CoreCaches().level2).Add(WidensFloat16ForFree(ActiveIsa()));

  digester.Add(static_cast<int64_t>(options.optimization));
  for (const ConfigEntry& entry : kConfigEntries) {
    if (std::ranges::count(kEntriesBesideWeights, entry.key) > 0) continue;
    const auto found = options.config.find(entry.key);
    digester.Add(found != options.config.end() ? std::string_view(found->second) : entry.fallback);
  }
  for (const auto* sizes : {&options.sizes_by_name, &options.sizes_by_denotation}) {
    digester.Add(std::ssize(*sizes));
    for (const auto& [name, size] : *sizes) digester.Add(name).Add(size);
  }
  digester.Add(std::ssize(options.custom_operators));
  for (const auto& [name, factory] : options.custom_operators) digester.Add(name);

  digester.Add(std::ssize(source.external_data));
  for (const auto& [location, data] : source.external_data) digester.Add(location).Add(DigestOf(data.view, context));
  for (const auto& [name, tensor] : source.initializers) AddTensor(digester.Add(name), tensor, context);
  return digester.Finish();
}

Digest RecipeKeys::Next(const Recipe& recipe) {
  Digester digester;
  digester.Add(recipe.step);
  if (const Node* node = recipe.node) {
    digester.Add(node->op).Add(node->label);
    for (const Attribute& attribute : node->attributes.all()) AddAttribute(digester, attribute, context_);
  }
  for (const Tensor& input : recipe.inputs) AddTensor(digester, input, context_);
  const int64_t earlier = counts_[digester.Finish()]++;
  return digester.Add(earlier).Finish();
}

}  // namespace ortolan
