#include "base/absent.h"

#include "providers/plugin/plugins.h"

namespace ortolan {
namespace {

constexpr AbsentPart kPlugins{"plug-ins", "ORTOLAN_PLUGINS"};

class NoPlugins final : public Plugins {
 public:
  void Register(const std::string& /*registration*/, const std::string& /*path*/) override { kPlugins.Refuse(); }
  void Unregister(const std::string& /*registration*/) override { kPlugins.Refuse(); }
  std::vector<std::string> RegisteredNames() override { return {}; }
  std::vector<ProviderInfo> List() override { return {}; }
  std::optional<Absence> WhyUnavailable(const std::string& /*name*/) override {
    return Absence{kPlugins.Explain(), /*known=*/true};
  }
  std::shared_ptr<const Delegate> Create(const std::string& /*name*/, const Settings& /*settings*/) override {
    kPlugins.Refuse();
  }
  std::shared_ptr<const Device> FindDevice(const std::string& /*memory*/, int /*id*/) override { kPlugins.Refuse(); }
};

}  // namespace

std::unique_ptr<Plugins> MakePlugins(const Logger& /*logger*/) { return std::make_unique<NoPlugins>(); }

void Partition(Graph& /*graph*/, std::span<const Delegate* const> /*delegates*/, const Context& /*context*/,
               std::span<Assignment> /*rows*/) {
  kPlugins.Refuse();
}

std::vector<DirectOutput> InsertCopies(Graph& /*graph*/, const Context& /*context*/) { kPlugins.Refuse(); }

}  // namespace ortolan
