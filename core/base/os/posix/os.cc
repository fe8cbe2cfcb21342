#include "base/os/os.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/syscall.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "base/os/posix/linux_limits.h"

namespace ortolan::os {
namespace {

constinit std::mutex process_mutex;
constinit std::atomic<uint32_t> fork_count = 0;

void WatchForks() {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { process_mutex.lock(); }, [] { process_mutex.unlock(); },
                     [] {
                       ++fork_count;
                       process_mutex.unlock();
                     });
}

int CoresByAffinity() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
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

int64_t CoarseMilliseconds() {
  timespec now{};
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

int UsableCores() {
  const int cores = std::max(1, CoresByAffinity());
  return std::min(cores, CoresByQuota("").value_or(cores));
}

uint64_t AvailableMemory() {
  return MemoryLeft("").value_or(static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE));
}

int64_t CacheSize([[maybe_unused]] int level) {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return std::max<int64_t>(0, sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE));
#else
  return 0;
#endif
}

bool HasArmDotProduct() {
#if defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return false;
#endif
}

bool HasArmInt8Matrices() {
#if defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kI8mm = 1 << 13;  // HWCAP2_I8MM, which old headers lack.
  return (getauxval(AT_HWCAP2) & kI8mm) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_I8MM", &present, &size, nullptr, 0) == 0 && present != 0;
#else
  return false;
#endif
}

bool RequestAmxTiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA.
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void* MapPages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);  // One fault instead of 512 makes the first run much quicker.
#endif
  return pages;
}

void UnmapPages(void* pages, size_t bytes) { munmap(pages, bytes); }

void ReturnFreeMemory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

bool HasHugePages() { return sysconf(_SC_PAGESIZE) == 4096 && GrantsHugePages(""); }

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
  return process_mutex;
}

}  // namespace ortolan::os
