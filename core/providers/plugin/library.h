#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/log.h"
#include "base/os/shared_library.h"
#include "ortolan/provider.h"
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

  // How many devices it would have, or 0 if it cannot run. It is opened for this only if it has no other way to tell.
  int CountDevices();
  // Opens it the first time. Returns why it cannot run, if it cannot. The rest is for one that can.
  std::optional<std::string> Open();

  const OrtolanProvider& table() const { return table_; }
  OrtolanLibrary* state() const { return state_; }
  int device_count() const { return device_count_; }
  // Null for a provider that works in the host's memory.
  const Device* device(int id) const { return devices_.empty() ? nullptr : devices_.at(id).get(); }

  // Makes a call, and throws its failure.
  void Call(PluginCall call) const;
  // False in a child of fork that must leave the plug-in alone, even where that means not freeing something.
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
  std::atomic<bool> settled_ = false;  // The members below change no more.
  bool open_ = false;
  std::optional<std::string> failure_;
  OrtolanLibrary* state_ = nullptr;
  int32_t device_count_ = 0;
  std::vector<std::unique_ptr<const Device>> devices_;
};

}  // namespace ortolan
