#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ortolan/array.h"
#include "ortolan/log.h"

namespace ortolan {

class Env;

inline constexpr std::string_view kCpuProvider = "CPUExecutionProvider";

// A provider that can run on this machine.
struct ProviderInfo {
  std::string name, vendor;
  std::string memory;   // As in MemoryLocation.
  int dlpack_type = 1;  // DLPack's number for that memory.
  int devices = 1;
};

// A reference to the threads, memory, log and provider libraries that all sessions of the process share. They are
// released with the last Environment or session, so give neither static storage. Any thread may use it.
class Environment {
 public:
  Environment();

  // The least severe messages that are logged. It starts as the variable ORTOLAN_LOG says, or at warnings.
  void SetLogSeverity(Severity severity) const;
  Severity log_severity() const;
  // An empty sink stands for standard error.
  void SetLogSink(LogSink sink) const;
  void Log(Severity severity, std::string_view message) const;

  // The providers that can run here, with the CPU's last. Finding out may start their drivers.
  std::vector<ProviderInfo> AvailableProviders() const;
  // Nothing if a provider of that name can run here.
  std::optional<std::string> WhyUnavailable(const std::string& provider) const;
  // A library's provider is available to later sessions. It is unloaded once it has been unregistered and its last
  // session and array are gone.
  void RegisterProviderLibrary(const std::string& registration, const std::string& path) const;
  void UnregisterProviderLibrary(const std::string& registration) const;
  // The providers of the registered libraries, whether they can run or not. No driver is started.
  std::vector<std::string> RegisteredProviders() const;

  // Array::Allocate and Array::Borrow for any location. Both give a dense, writable tensor.
  Array Allocate(const MemoryLocation& location, DataType type, std::span<const int64_t> shape) const;
  Array Borrow(const MemoryLocation& location, DataType type, std::span<const int64_t> shape, void* elements) const;

  Env& env() const { return *env_; }  // For the core's own use.

 private:
  std::shared_ptr<Env> env_;
};

// Makes the random operators of the sessions that are created from now on repeatable.
void SetSeed(int64_t seed);

}  // namespace ortolan
