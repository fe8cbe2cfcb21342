#pragma once

#include <memory>
#include <span>
#include <vector>

#include "providers/cpu/cpu_provider.h"
#include "runtime/delegate.h"
#include "session/env.h"
#include "session/options.h"

namespace ortolan {

// The providers of one session.
struct Providers {
  std::vector<std::shared_ptr<const Provider>> all;  // In order of preference.
  std::vector<const Delegate*> delegates;            // Those before the CPU. The CPU takes all that is left.
  const CpuProvider* cpu = nullptr;

  bool HaveDevice() const;
};

// Starts those that the options name. One that is not available is left out with a warning, or is an error.
Providers ChooseProviders(const SessionOptions& options);

// Throws, with the reasons, if any node but control flow is left to the CPU.
void RequireNoneOnCpu(const Providers& providers, std::span<const Assignment> rows);

}  // namespace ortolan
