#pragma once

// What both of Winograd's methods need from a filter, to keep a program from telling them from the direct one.

#include <vector>

#include "kernels/conv/convolution.h"

namespace ortolan {

// For each input channel, a multiple of its largest weight's magnitude, by which screening weighs the channel.
std::vector<float> GainsOf(const Filter& filter);

// False for weights that are not finite, or whose exact results a program may rely on.
bool MayTransform(const Filter& filter);

}  // namespace ortolan
