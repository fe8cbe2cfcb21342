#include "kernels/gemm/amx_kernels.h"

namespace ortolan {
namespace {

// A template, so that a build without the table does not refer to it.
template <Isa kFeature>
const AmxKernels* TableIfUsable([[maybe_unused]] Isa isa) {
  if constexpr (Has(kBuiltIsa, kFeature)) {
    if (Has(isa, kFeature) && PassesSelfCheck(kFeature)) return &CompiledFor<AmxKernels, kFeature>();
  }
  return nullptr;
}

}  // namespace

const AmxKernels* AmxKernelsFor(Isa isa) { return TableIfUsable<Isa::kAmx>(isa); }

}  // namespace ortolan
