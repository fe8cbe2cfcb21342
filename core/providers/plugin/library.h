#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "ortolan/function_ref.h"
#include "ortolan/provider.h"
#include "ortolan/shared_library.h"
#include "runtime/device.h"

namespace ortolan {

// A plug-in's file, and its state once it is open. Whatever needs the plug-in's code holds a reference.
class Library : public std::enable_shared_from_this<Library> {
 public:
  using PluginCall = FunctionRef<OrtolanStatus(OrtolanMessage*)>;

  // Throws unless the file is a provider library, of any version.
  Library(const std::string& path, const Logger& logger);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  const std::string& name() const { return name_; }

  // Its number of devices, or 0 if it cannot run. The plug-in is opened only if it cannot tell otherwise.
  int CountDevices();
  // Opens the plug-in on first use. Returns why it cannot run, if it cannot. The methods below need one that can.
  std::optional<std::string> Open();

  const OrtolanProvider& table() const { return table_; }
  OrtolanLibrary* state() const { return state_; }
  int device_count() const { return device_count_; }
  // Null for a provider that works in the host's memory.
  const Device* device(int id) const { return devices_.empty() ? nullptr : devices_.at(id).get(); }

  // Calls into the plug-in, and throws if the call fails.
  void Call(PluginCall call) const;
  // False in a forked child that must not call the plug-in, not even to free memory.
  bool Callable() const;

 private:
  static constexpr int64_t kNever = -1;

  void CheckTable() const;
  bool Forked() const;

  std::string path_;
  Logger logger_;
  SharedLibrary file_;
  OrtolanProvider table_;
  std::string name_;

  std::mutex opening_;
  std::atomic<int64_t> forks_at_opening_ = kNever;
  std::atomic<bool> settled_ = false;  // Once this is set, the members below do not change.
  bool open_ = false;
  std::optional<std::string> failure_;
  OrtolanLibrary* state_ = nullptr;
  int32_t device_count_ = 0;
  std::vector<std::unique_ptr<const Device>> devices_;
};

}  // namespace ortolan
