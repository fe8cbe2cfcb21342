// What Emscripten's C library expects of its JavaScript for threads. Here a thread is started by the owner of the
// instance, has a worker that is never used again, and is never sent a message, so most of that is not needed.

#include <emscripten/stack.h>
#include <pthread.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <new>

#include "js.h"

namespace {

struct Start {
  pthread_t thread;
  void* (*body)(void*);
  void* argument;
  uintptr_t stack_end, stack_top;
};

constexpr int kStackBytes = 1 << 20;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

// The worker is to make `stack_top` its stack pointer, and then call runThread(start).
ORTOLAN_JS_IMPORT(startThread) void StartThread(const Start* start, uintptr_t stack_top);

void _emscripten_thread_init(pthread_t thread, int is_main, int is_runtime, int can_block, int stack_bytes,
                             int profiles);
void* _emscripten_tls_init();
void _emscripten_thread_exit(void* result);

void _emscripten_init_main_thread_js(pthread_t thread) {
  _emscripten_thread_init(thread, /*is_main=*/0, /*is_runtime=*/1, /*can_block=*/1, kStackBytes, /*profiles=*/0);
  _emscripten_tls_init();
}

int __pthread_create_js(pthread_t thread, const pthread_attr_t* /*attributes*/, void* (*body)(void*), void* argument) {
  pthread_attr_t attributes;
  void* stack = nullptr;
  size_t bytes = 0;
  pthread_getattr_np(thread, &attributes);
  pthread_attr_getstack(&attributes, &stack, &bytes);
  const auto end = reinterpret_cast<uintptr_t>(stack);
  const auto* start = new (std::nothrow) Start{thread, body, argument, end, end + bytes};
  if (start == nullptr) return EAGAIN;
  StartThread(start, start->stack_top);
  return 0;
}

void _emscripten_thread_mailbox_await(pthread_t /*thread*/) {}
void _emscripten_notify_mailbox_postmessage(pthread_t /*target*/, pthread_t /*sender*/) {}
void _emscripten_thread_cleanup(pthread_t /*thread*/) {}
void _emscripten_thread_set_strongref(pthread_t /*thread*/) {}
void emscripten_check_blocking_allowed() {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

ORTOLAN_JS_EXPORT(runThread) void RunThread(const Start* start) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  emscripten_stack_set_limits(reinterpret_cast<void*>(start->stack_top), reinterpret_cast<void*>(start->stack_end));
  _emscripten_thread_init(start->thread, /*is_main=*/0, /*is_runtime=*/0, /*can_block=*/1, 0, /*profiles=*/0);
  _emscripten_tls_init();
  _emscripten_thread_exit(start->body(start->argument));
}
