#include "base/cpu/subnormals.h"

#include <cstdint>

namespace ortolan {
namespace {

#if defined(__x86_64__)
constexpr unsigned kSubnormalsAsZero = 1U << 15 | 1U << 6;

uint64_t ReadFloatControl() { return __builtin_ia32_stmxcsr(); }
void WriteFloatControl(uint64_t control) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(control)); }
#elif defined(__aarch64__)
constexpr unsigned kSubnormalsAsZero = 1U << 24;

uint64_t ReadFloatControl() {
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}

void WriteFloatControl(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#else
constexpr unsigned kSubnormalsAsZero = 0;

uint64_t ReadFloatControl() { return 0; }
void WriteFloatControl(uint64_t /*control*/) {}
#endif

// Writing the register stalls the processor, so it is written only when it changes.
void SetSubnormalMode(SubnormalMode mode) {
  const uint64_t control = ReadFloatControl(), wanted = (control & ~uint64_t{kSubnormalsAsZero}) | mode.bits;
  if (wanted != control) WriteFloatControl(wanted);
}

}  // namespace

SubnormalMode SubnormalMode::Current() { return {static_cast<unsigned>(ReadFloatControl() & kSubnormalsAsZero)}; }

SubnormalMode SubnormalMode::For(bool as_zero) { return as_zero ? SubnormalMode{kSubnormalsAsZero} : Current(); }

SubnormalScope::SubnormalScope(SubnormalMode mode) : outer_(SubnormalMode::Current()) { SetSubnormalMode(mode); }

SubnormalScope::~SubnormalScope() { SetSubnormalMode(outer_); }

}  // namespace ortolan
