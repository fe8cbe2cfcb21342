#include "session/env.h"

#include <mutex>

#include "base/os/os.h"
#include "providers/plugin/plugins.h"

namespace ortolan {
namespace {

// The Env, while there is one. It holds no reference. os::ProcessMutex() guards it.
constinit Env* current = nullptr;

}  // namespace

std::shared_ptr<Env> Env::Acquire() {
  std::shared_ptr<Env> env;
  {
    const std::scoped_lock lock(os::ProcessMutex());
    if (current != nullptr) env = current->weak_from_this().lock();
    if (env != nullptr) return env;
    env.reset(new Env());
    current = env.get();
  }
  env->logger_.Log(Severity::kVerbose, "environment created");
  return env;
}

Env::Env() : plugins_(MakePlugins(logger_)) {}

Env::~Env() {
  {
    const std::scoped_lock lock(os::ProcessMutex());
    if (current == this) current = nullptr;
  }
  plugins_.reset();
  logger_.Log(Severity::kVerbose, "environment released");
}

}  // namespace ortolan
