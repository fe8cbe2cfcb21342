#include "base/threads/host_threads.h"

#include <utility>

#include "ortolan/host.h"

namespace ortolan {
namespace {

constinit thread_local OpenMp current;

}  // namespace

OpenMp ExchangeOpenMp(const OpenMp& runtime) { return std::exchange(current, runtime); }

bool RunOnOpenMp(int seats, FunctionRef<void(int)> work) {
  if (current.parallel == nullptr) return false;
  struct Job {
    FunctionRef<void(int)> work;
    int seats;
    int (*thread_number)();
  } job{work, seats, current.thread_number};
  const auto join = [](void* argument) {
    const Job& own = *static_cast<const Job*>(argument);
    if (const int seat = own.thread_number(); seat < own.seats) own.work(seat);
  };
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
  current.parallel(join, &job, 0, 0);
  return true;
}

}  // namespace ortolan
