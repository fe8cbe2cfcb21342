#include "ortolan/environment.h"

#include "ops/random/generator.h"
#include "providers/plugin/plugins.h"
#include "session/env.h"
#include "tensor/array_access.h"

namespace ortolan {

Environment::Environment() : env_(Env::Acquire()) {}

void Environment::SetLogSeverity(Severity severity) const { env_->logger().set_threshold(severity); }
Severity Environment::log_severity() const { return env_->logger().threshold(); }
void Environment::SetLogSink(LogSink sink) const { env_->logger().set_sink(std::move(sink)); }
void Environment::Log(Severity severity, std::string_view message) const {
  env_->logger().Log(severity, "{}", message);
}

std::vector<ProviderInfo> Environment::AvailableProviders() const {
  std::vector<ProviderInfo> providers = env_->plugins().List();
  providers.push_back({std::string(kCpuProvider)});
  return providers;
}

std::optional<std::string> Environment::WhyUnavailable(const std::string& provider) const {
  if (provider == kCpuProvider) return std::nullopt;
  const std::optional<Plugins::Absence> absence = env_->plugins().WhyUnavailable(provider);
  return absence ? std::optional(absence->reason) : std::nullopt;
}

void Environment::RegisterProviderLibrary(const std::string& registration, const std::string& path) const {
  env_->plugins().Register(registration, path);
}

void Environment::UnregisterProviderLibrary(const std::string& registration) const {
  env_->plugins().Unregister(registration);
}

std::vector<std::string> Environment::RegisteredProviders() const { return env_->plugins().RegisteredNames(); }

Array Environment::Allocate(const MemoryLocation& location, DataType type, std::span<const int64_t> shape) const {
  if (!location.on_device()) return Array::Allocate(type, shape);
  const std::shared_ptr<const Device> device = env_->plugins().FindDevice(location.memory, location.device_id);
  return ArrayOf(device->Allocate(ToDataType(static_cast<int64_t>(type)), {shape.begin(), shape.end()}), true);
}

Array Environment::Borrow(const MemoryLocation& location, DataType type, std::span<const int64_t> shape,
                          void* elements) const {
  if (!location.on_device()) return Array::Borrow(type, shape, elements, {.writable = true});
  const std::shared_ptr<const Device> device = env_->plugins().FindDevice(location.memory, location.device_id);
  return ArrayOf(device->Borrow(ToDataType(static_cast<int64_t>(type)), {shape.begin(), shape.end()}, elements), true);
}

void SetSeed(int64_t seed) { SetProcessSeed(seed); }

}  // namespace ortolan
