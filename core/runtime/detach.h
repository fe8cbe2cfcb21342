#pragma once

#include "base/threads/context.h"
#include "tensor/value.h"

namespace ortolan {

// Prepares a value for the caller: its tensors become dense, on the heap, and shared with no arena, input or constant.
// Tensors that already are so are not copied.
void Detach(const Context& context, Value& value);

}  // namespace ortolan
