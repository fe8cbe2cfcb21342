#include "base/threads/host_threads.h"

#include <utility>

#include "ortolan/host.h"

namespace ortolan {
namespace {

constinit thread_local OpenMp current;

}  // namespace

OpenMp ExchangeOpenMp(const OpenMp& runtime) { return std::exchange(current, runtime); }

bool HasOpenMp() { return current.parallel != nullptr; }

void RunOnOpenMp(int tasks, FunctionRef<void(int)> work) {
  struct Job {
    FunctionRef<void(int)> work;
    int tasks;
    int (*thread_number)();
  } job{work, tasks, current.thread_number};
  const auto join = [](void* argument) {
    const Job& own = *static_cast<const Job*>(argument);
    if (const int task = own.thread_number(); task < own.tasks) own.work(task);
  };
  // Always use the whole team, because libgomp ends the threads that a smaller team leaves out.
  current.parallel(join, &job, 0, 0);
}

}  // namespace ortolan
