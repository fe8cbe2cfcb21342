#pragma once

namespace ortolan {

// A build for size has no kernels for AVX-512, and puts a header that says so in this one's place.
inline constexpr bool kAvx512IsBuilt = true;

}  // namespace ortolan
