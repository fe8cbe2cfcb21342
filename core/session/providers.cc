#include "session/providers.h"

#include <algorithm>

#include "base/error.h"
#include "providers/plugin/plugins.h"
#include "session/custom_providers.h"

namespace ortolan {
namespace {

// Null, after a warning, if it is not available.
std::shared_ptr<const Delegate> Start(const ProviderChoice& choice, const SessionOptions& options) {
  Plugins& plugins = options.environment.env().plugins();
  std::optional<Plugins::Absence> absence;
  if (choice.implementation == nullptr) {
    absence = plugins.WhyUnavailable(choice.name);
    if (!absence)
      return plugins.Create(choice.name, {choice.options, static_cast<int>(options.optimization), options.threads});
  } else if (const std::optional<std::string> reason = choice.implementation->WhyUnavailable()) {
    absence = {*reason, /*known=*/true};
  } else {
    return MakeCustomDelegate(choice);
  }
  const std::string text = Format("the provider {} is not available: {}", choice.name, absence->reason);
  // As in onnxruntime, a program may always name the providers of other platforms.
  if (absence->known && (!options.fall_back || !options.MayLeaveToCpu())) throw ProviderError(text);
  options.Warn(text);
  return nullptr;
}

}  // namespace

bool Providers::HaveDevice() const {
  return std::ranges::any_of(delegates, [](const Delegate* delegate) { return delegate->device() != nullptr; });
}

Providers ChooseProviders(const SessionOptions& options) {
  Providers providers;
  std::vector<ProviderChoice> choices = options.providers;
  choices.push_back({std::string(kCpuProvider)});
  for (auto choice = choices.begin(); choice != choices.end(); ++choice) {
    if (std::ranges::find(choices, choice->name, &ProviderChoice::name) != choice) continue;
    if (choice->name == kCpuProvider) {
      const Precision precision =
          options.HasEntry("ortolan.precision", "bf16") ? Precision::kBfloat16 : Precision::kFloat32;
      const auto cpu =
          std::make_shared<CpuProvider>(precision, options.HasEntry("session.qdq_matmulnbits_accuracy_level", "4"));
      providers.all.push_back(cpu);
      providers.cpu = cpu.get();
    } else if (const auto delegate = Start(*choice, options)) {
      providers.all.push_back(delegate);
      if (providers.cpu == nullptr) providers.delegates.push_back(delegate.get());
    }
  }
  return providers;
}

void RequireNoneOnCpu(const Providers& providers, std::span<const Assignment> rows) {
  constexpr int64_t kMostListed = 10;
  std::string list;
  int64_t count = 0;
  for (const Assignment& row : rows) {
    if (row.provider != providers.cpu || row.runs_subgraphs || ++count > kMostListed) continue;
    list += Format("\n  {}", row.node);
    for (const auto& [provider, reason] : row.declined) list += Format("; {}: {}", provider->name(), reason);
  }
  if (count == 0) return;
  Fail(ErrorCode::kFail, "session.disable_cpu_ep_fallback is set, but {} of its nodes would run on the CPU:{}{}", count,
       list, count > kMostListed ? "\n  ..." : "");
}

}  // namespace ortolan
