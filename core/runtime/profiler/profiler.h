#pragma once

// The only header of this folder that the rest of the core includes, so that a build can leave the folder out.

#include <memory>
#include <span>
#include <vector>

#include "graph/call.h"
#include "ortolan/function_ref.h"
#include "ortolan/tools.h"
#include "passes/engine/fusion_log.h"
#include "runtime/program.h"

namespace ortolan {

class Arena;

// Calls `run`, which is to run the step in the context that it is given, and adds the step's event.
void RecordStep(Profile& profile, const Program::Step& step, const Context& context,
                std::span<const Call::Input> inputs, std::span<const Call::Output> outputs,
                FunctionRef<void(const Context&)> run);

// Stands in for the arena during one run, and adds its blocks to the profile.
Allocator& WatchArena(Profile& profile, Arena& arena);

// A log that appends to `entries`.
std::unique_ptr<FusionLog> LogFusions(std::vector<FusionLog::Entry>& entries);

// Takes about half a second.
MachineLimits MeasureLimits(const Context& context);

}  // namespace ortolan
