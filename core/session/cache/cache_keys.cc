#include "session/cache/cache_keys.h"

#include <algorithm>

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

void AddElements(Digester& digester, const Tensor& tensor, const Context& context) {
  if (IsDeferred(tensor)) {
    digester.Add(WeightLoader::KeyOf(tensor));
  } else if (const Tensor dense = Dense(context, tensor); dense.type() == DataType::kString) {
    for (const std::string& text : dense.values<std::string>()) digester.Add(text);
  } else {
    digester.Add(DigestOf({dense.raw(), dense.bytes()}, context));
  }
}

void AddRecipe(Digester& digester, const Recipe& recipe, const Context& context) {
  recipe.AddTo(digester, [&](const Tensor& tensor) { AddElements(digester, tensor, context); });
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
  for (const auto& [name, tensor] : source.initializers) AddRecipe(digester, {name, nullptr, {tensor}}, context);
  return digester.Finish();
}

Digest RecipeKeys::Next(const Recipe& recipe) {
  Digester digester;
  if (recipe.node != nullptr) digester.Add(recipe.node->label);
  AddRecipe(digester, recipe, context_);
  const int64_t earlier = counts_[digester.Finish()]++;
  return digester.Add(earlier).Finish();
}

}  // namespace ortolan
