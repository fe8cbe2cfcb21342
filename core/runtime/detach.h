#pragma once

#include "base/threads/context.h"
#include "tensor/value.h"

namespace ortolan {

// Makes a value fit to leave a run: its tensors dense, on the heap, and shared with no arena, input or constant.
// It copies only those that are not so already.
void Detach(const Context& context, Value& value);

}  // namespace ortolan
