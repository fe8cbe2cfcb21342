#pragma once

#include "base/function_ref.h"

namespace ortolan {

// The OpenMP runtime of the program that calls Ortolan. Its threads spin for milliseconds after each of the program's
// own loops, on the very cores that the pool would want. So it is faster to work on them than beside them.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags) = nullptr;  // GOMP_parallel
  int (*thread_number)() = nullptr;  // omp_get_thread_num
};

// While one exists, this thread's parallel loops go to that runtime's threads, if it is not null.
class HostThreads {
 public:
  explicit HostThreads(const OpenMp& runtime);
  HostThreads(const HostThreads&) = delete;
  HostThreads& operator=(const HostThreads&) = delete;
  ~HostThreads();

  // As ThreadPool::Run. Returns false, having done nothing, if this thread has no such runtime.
  static bool Run(int seats, FunctionRef<void(int seat)> work);

 private:
  OpenMp outer_;
};

}  // namespace ortolan
