#pragma once

#include <span>

#include "base/threads/context.h"
#include "graph/call.h"
#include "ortolan/tools.h"
#include "runtime/program.h"

namespace ortolan {

// Brings Profile::origins up to date with the step that is the profile's last event.
void TraceNonfinite(Profile& profile, const Program::Step& step, const Context& context,
                    std::span<const Call::Output> outputs);

}  // namespace ortolan
