#include "providers/plugin/plugins.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/os.h"
#include "providers/plugin/library_delegate.h"

namespace ortolan {
namespace {

// The CUDA provider is found beside the binding, without being registered.
constexpr std::string_view kCuda = "CUDAExecutionProvider";
constexpr char kCudaFile[] = "ortolan_cuda";

class LoadedPlugins final : public Plugins {
 public:
  explicit LoadedPlugins(const Logger& logger) : logger_(logger) {}

  void Register(const std::string& registration, const std::string& path) override {
    const std::optional<std::string> file = ResolvePath(path);
    if (!file) Fail(ErrorCode::kNoSuchFile, "the provider library {} does not exist", Quoted{path});
    const auto library = std::make_shared<Library>(*file, logger_);
    const std::scoped_lock lock(os::ProcessMutex());
    for (const Entry& entry : registered_) {
      Require(entry.registration != registration, "a library is already registered as {}", Quoted{registration});
      Require(entry.library->name() != library->name(), "{} is already registered, as {}", library->name(),
              Quoted{entry.registration});
    }
    registered_.push_back({registration, library});
  }

  void Unregister(const std::string& registration) override {
    std::shared_ptr<Library> released;  // Declared first, to be unloaded outside the lock.
    const std::scoped_lock lock(os::ProcessMutex());
    const auto found = std::ranges::find(registered_, registration, &Entry::registration);
    Require(found != registered_.end(), "no library is registered as {}", Quoted{registration});
    released = std::move(found->library);
    registered_.erase(found);
  }

  std::vector<std::string> RegisteredNames() override {
    std::vector<std::string> names;
    const std::scoped_lock lock(os::ProcessMutex());
    for (const Entry& entry : registered_) names.push_back(entry.library->name());
    return names;
  }

  std::vector<ProviderInfo> List() override {
    std::vector<ProviderInfo> available;
    for (const auto& library : All()) {
      const int devices = library->CountDevices();
      if (devices <= 0) continue;
      const OrtolanProvider& table = library->table();
      available.push_back({library->name(), table.vendor != nullptr ? table.vendor : "",
                           table.memory != nullptr ? table.memory : "", table.dlpack_device_type, devices});
    }
    return available;
  }

  std::optional<Absence> WhyUnavailable(const std::string& name) override {
    try {
      if (Opened(name) != nullptr) return std::nullopt;
      return Absence{"no library with a provider of that name is registered", false};
    } catch (const Error& error) {
      return Absence{error.message(), true};
    }
  }

  std::shared_ptr<const Delegate> Create(const std::string& name, const Settings& settings) override {
    std::shared_ptr<Library> library = Opened(name);
    if (library == nullptr) throw ProviderError(Format("the library of {} has been unregistered", name));
    return MakeDelegate(std::move(library), settings);
  }

  std::shared_ptr<const Device> FindDevice(const std::string& memory, int id) override {
    std::string reasons;
    for (const auto& library : All()) {
      if (const std::optional<std::string> reason = library->Open()) {
        reasons += Format("; {} is not available: {}", library->name(), *reason);
      } else if (library->device(0) != nullptr && library->device(0)->memory() == memory) {
        Require(id >= 0 && id < library->device_count(), "there is no device {} of {}: the last is {}", id,
                Quoted{memory}, library->device_count() - 1);
        return {library, library->device(id)};
      }
    }
    Fail(ErrorCode::kNotImplemented, "no provider has the device {}{}", Quoted{memory}, reasons);
  }

 private:
  struct Entry {
    std::string registration;
    std::shared_ptr<Library> library;
  };

  std::shared_ptr<Library> Registered(std::string_view name) {
    const std::scoped_lock lock(os::ProcessMutex());
    const auto found =
        std::ranges::find_if(registered_, [&](const Entry& each) { return each.library->name() == name; });
    return found == registered_.end() ? nullptr : found->library;
  }

  // Throws with the reason.
  std::shared_ptr<Library> Cuda() {
    std::shared_ptr<Library> loaded;
    std::unique_lock lock(os::ProcessMutex());
    if (cuda_ != nullptr) return cuda_;
    lock.unlock();
    const std::optional<std::string> file = ResolvePath(SharedLibrary::PathBesideSelf(kCudaFile));
    if (!file) throw ProviderError("this Ortolan was built without CUDA: install it again with ORTOLAN_CUDA=1");
    loaded = std::make_shared<Library>(*file, logger_);
    lock.lock();
    if (cuda_ == nullptr) cuda_ = std::move(loaded);
    return cuda_;
  }

  std::vector<std::shared_ptr<Library>> All() {
    std::vector<std::shared_ptr<Library>> libraries;
    {
      const std::scoped_lock lock(os::ProcessMutex());
      for (const Entry& entry : registered_) libraries.push_back(entry.library);
    }
    try {
      if (Registered(kCuda) == nullptr) libraries.push_back(Cuda());
    } catch (const Error& error) {
      logger_.Log(Severity::kVerbose, "{} is not available: {}", kCuda, error.message());
    }
    return libraries;
  }

  // Null if there is no such provider. Throws if it cannot run.
  std::shared_ptr<Library> Opened(const std::string& name) {
    std::shared_ptr<Library> library = Registered(name);
    if (library == nullptr && name == kCuda) library = Cuda();
    if (library == nullptr) return nullptr;
    if (std::optional<std::string> reason = library->Open()) throw ProviderError(*std::move(reason));
    return library;
  }

  const Logger& logger_;
  // os::ProcessMutex() guards these.
  std::vector<Entry> registered_;
  std::shared_ptr<Library> cuda_;
};

}  // namespace

std::unique_ptr<Plugins> MakePlugins(const Logger& logger) { return std::make_unique<LoadedPlugins>(logger); }

}  // namespace ortolan
