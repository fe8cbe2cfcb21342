#pragma once

#include <memory>
#include <vector>

#include "base/log.h"
#include "base/threads/thread_pool.h"
#include "providers/cpu/weights/weight_store.h"
#include "runtime/arena_pool.h"

namespace ortolan {

class Plugins;
class WeightFile;

// What all sessions of a process share. Sessions, Hosts and Environments each hold a reference, and it is destroyed
// with the last of them. No object with static storage may hold one.
class Env : public std::enable_shared_from_this<Env> {
 public:
  // The process's Env, which is made if there is none.
  static std::shared_ptr<Env> Acquire();

  Env(const Env&) = delete;
  Env& operator=(const Env&) = delete;
  ~Env();

  Logger& logger() { return logger_; }
  ThreadPool& pool() { return pool_; }
  ArenaPool& arenas() { return arenas_; }
  WeightStore& weights() { return weights_; }
  // The files of cached weights that sessions have mapped, the oldest first. os::ProcessMutex() guards the list.
  std::vector<std::weak_ptr<const WeightFile>>& weight_files() { return weight_files_; }
  Plugins& plugins() { return *plugins_; }

 private:
  Env();

  Logger logger_;
  ThreadPool pool_;
  ArenaPool arenas_;
  WeightStore weights_;
  std::vector<std::weak_ptr<const WeightFile>> weight_files_;
  std::unique_ptr<Plugins> plugins_;
};

}  // namespace ortolan
