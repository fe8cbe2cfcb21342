#pragma once

// How tensors on devices enter and leave a run.

#include <span>
#include <vector>

#include "providers/plugin/plugins.h"
#include "session/session.h"

namespace ortolan {

// For a session that has no device.
void BringInputsToHost(std::span<Value> inputs);

// Appends an input for each direct output: its target, if writing there can spoil nothing that the run still reads.
void AppendTargets(std::span<const DirectOutput> direct, std::span<const DeviceOutput> wishes,
                   std::vector<Value>& inputs);

// An output that a run has left on a device, as the caller gets it.
Tensor Deliver(const Tensor& output, const DeviceOutput& wish);

}  // namespace ortolan
