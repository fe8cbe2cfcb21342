#pragma once

#include <cstdint>

namespace ortolan {

// Call before taking memory whose amount a model decides. Throws where the system would grant it now and kill the
// process later. Small claims are added up, so that a million of them end in an error too, and most cost one addition.
void ClaimMemory(uint64_t bytes);

}  // namespace ortolan
