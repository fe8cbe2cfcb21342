#pragma once

namespace ortolan {

// Whether this thread's arithmetic treats subnormal numbers as zero: FTZ and DAZ on x86-64, and FZ on Arm.
struct SubnormalMode {
  unsigned bits = 0;  // The bits of the floating-point control register.

  static SubnormalMode Current();
  // The mode that treats subnormal numbers as zero if `as_zero`, and otherwise the current mode.
  static SubnormalMode For(bool as_zero);
};

// Sets this thread's mode until the end of the scope. Parallel loops pass the mode on to their workers.
class SubnormalScope {
 public:
  explicit SubnormalScope(SubnormalMode mode);
  SubnormalScope(const SubnormalScope&) = delete;
  SubnormalScope& operator=(const SubnormalScope&) = delete;
  ~SubnormalScope();

 private:
  SubnormalMode outer_;
};

}  // namespace ortolan
