#pragma once

namespace ortolan {

// Whether this thread's arithmetic takes subnormal numbers for zero: FTZ and DAZ on x86-64, and FZ on Arm.
struct SubnormalMode {
  unsigned bits = 0;  // As the processor's control register has them.

  static SubnormalMode Current();
  // The current one, unless `as_zero` asks for more.
  static SubnormalMode For(bool as_zero);
};

// Gives this thread a mode for the length of a scope. Parallel loops pass it on to the threads that help.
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
