#include "session/providers.h"

#include <algorithm>

#include "base/error.h"
#include "providers/plugin/plugins.h"

namespace ortolan {
namespace {

// Null, after a warning, if it is not available.
std::shared_ptr<const Delegate> Start(Env& env, const std::string& name, const SessionOptions& options, int threads,
                                      const Logger& logger) {
  if (const auto own = options.custom_providers.find(name); own != options.custom_providers.end()) return own->second;
  if (const std::optional<Plugins::Absence> absence = env.plugins().WhyUnavailable(name)) {
    const std::string text = Format("the provider {} is not available: {}", Quoted{name}, absence->reason);
    if (absence->known && !options.fall_back) throw ProviderError(text);
    logger.Log(Severity::kWarning, "{}", text);
    return nullptr;
  }
  Plugins::Settings settings{.optimization = static_cast<int>(options.optimization), .threads = threads};
  if (const auto given = options.provider_options.find(name); given != options.provider_options.end()) {
    settings.options = given->second;
  }
  return env.plugins().Create(name, settings);
}

}  // namespace

bool Providers::HaveDevice() const {
  return std::ranges::any_of(delegates, [](const Delegate* delegate) { return delegate->device() != nullptr; });
}

Providers ChooseProviders(Env& env, const SessionOptions& options, int threads, const Logger& logger) {
  Providers providers;
  std::vector<std::string> names = options.providers;
  names.emplace_back(CpuProvider::kName);
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::find(names.begin(), name, *name) != name) continue;
    if (*name == CpuProvider::kName) {
      const auto cpu = std::make_shared<CpuProvider>(env.weights(), options.precision,
                                                     options.HasEntry("session.qdq_matmulnbits_accuracy_level", "4"));
      providers.all.push_back(cpu);
      providers.cpu = cpu.get();
    } else if (const auto delegate = Start(env, *name, options, threads, logger)) {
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
