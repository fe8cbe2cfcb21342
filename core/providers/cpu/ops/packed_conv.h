#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

inline constexpr std::string_view kPackedConv = "cpu:Conv";

// Replaces a Conv node whose weights and bias are constants by one that reads the weights packed.
bool PackConv(Patch& patch, const Context& context);

// Joins a packed convolution to the one before, so that the image between them can stay in the cache.
bool ChainConvs(Patch& patch, const Context& context);

}  // namespace ortolan
