// The linker puts this in the place of os::AvailableMemory, so that a large tensor is refused instead of filled.

#include <sanitizer/allocator_interface.h>

#include <cstdint>

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" uint64_t __wrap__ZN7ortolan2os15AvailableMemoryEv() {
  return __sanitizer_get_current_allocated_bytes() < 1 << 30 ? 32 << 20 : 0;
}
