#include "base/os/os.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <new>

#include "base/os/posix/variant.h"
#include "base/os/topology.h"

namespace ortolan::os {
namespace {

// On macOS a std::mutex has a destructor, after which locking it throws.
alignas(std::mutex) std::byte process_mutex[sizeof(std::mutex)];
constinit std::atomic<uint32_t> fork_count = 0;

std::mutex& MadeMutex() { return *std::launder(reinterpret_cast<std::mutex*>(process_mutex)); }

void EnterForkedChild() {
  ++fork_count;
  MadeMutex().unlock();
  new (process_mutex) std::mutex;  // On macOS it would go on counting the parent's threads that were waiting for it.
}

void WatchForks() {
  [[maybe_unused]] static const int kRegistered = [] {
    new (process_mutex) std::mutex;
    return pthread_atfork([] { MadeMutex().lock(); }, [] { MadeMutex().unlock(); }, EnterForkedChild);
  }();
}

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void WriteToStandardError(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

std::FILE* OpenNewFile(const std::string& path) { return std::fopen(path.c_str(), "wx"); }

int64_t ProcessId() { return getpid(); }

std::tm LocalTime(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return local;
}

bool FillRandom(std::span<std::byte> bytes) {
  constexpr size_t kMostAtOnce = 256;
  for (size_t at = 0; at < bytes.size(); at += kMostAtOnce) {
    if (getentropy(bytes.data() + at, std::min(kMostAtOnce, bytes.size() - at)) != 0) return false;
  }
  return true;
}

int64_t ThreadNanoseconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return Nanoseconds(used);
}

void UnmapPages(void* pages, size_t bytes) { munmap(pages, bytes); }

std::thread StartThread(void (*body)(void*), void* argument) {
  const SignalsBlocked inherited_by_the_thread;
  return std::thread(body, argument);
}

uint32_t ForkCount() {
  WatchForks();
  return fork_count.load(std::memory_order_relaxed);
}

std::mutex& ProcessMutex() {
  WatchForks();
  return MadeMutex();
}

}  // namespace ortolan::os
