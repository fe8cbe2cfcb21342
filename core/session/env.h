#pragma once

#include <memory>

#include "base/log.h"
#include "base/memory/object_pool.h"
#include "base/threads/thread_pool.h"
#include "providers/cpu/weights/weight_store.h"

namespace ortolan {

class Arena;
class Plugins;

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
  ObjectPool<Arena>& arenas() { return arenas_; }
  WeightStore& weights() { return weights_; }
  Plugins& plugins() { return *plugins_; }

 private:
  Env();

  Logger logger_;
  ThreadPool pool_;
  ObjectPool<Arena> arenas_;
  WeightStore weights_;
  std::unique_ptr<Plugins> plugins_;
};

}  // namespace ortolan
