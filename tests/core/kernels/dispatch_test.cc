#include "kernels/dispatch.h"

#include <doctest/doctest.h>

#include <ostream>

#include "base/os/os.h"

namespace ortolan {
namespace {

// Like a family for which only some instruction sets have a table.
struct SparseFamily {
  static constexpr std::array kTables = {Isa::kAvx512Bf16, Isa::kAvx2, Isa::kNeonDot, Isa::kBaseline};
  Isa needs;
};

}  // namespace

#define DEFINE_TABLE(kNeeds)                                \
  template <>                                               \
  const SparseFamily& CompiledFor<SparseFamily, kNeeds>() { \
    static constexpr SparseFamily kTable = {kNeeds};        \
    return kTable;                                          \
  }
#if defined(__x86_64__)
DEFINE_TABLE(Isa::kAvx512Bf16)
DEFINE_TABLE(Isa::kAvx2)
#elif defined(__aarch64__)
DEFINE_TABLE(Isa::kNeonDot)
#endif
DEFINE_TABLE(Isa::kBaseline)

namespace {

Isa Chosen(Isa isa) { return Kernels<SparseFamily>(isa).needs; }

TEST_CASE("a family gives the first table whose features are all there") {
  CHECK(Chosen(Isa::kBaseline) == Isa::kBaseline);
  CHECK(Chosen(Isa::kNeon) == Isa::kBaseline);
#if defined(__x86_64__)
  CHECK(Chosen(Isa::kAvx512Bf16) == Isa::kAvx512Bf16);
  CHECK(Chosen(Isa::kAvx512Vnni) == Isa::kAvx2);
  // A hypervisor may hide one feature and show those that build on it.
  const auto without_avx512 = static_cast<Isa>(static_cast<uint32_t>(Isa::kAvx512Bf16) - 2);
  CHECK(Chosen(without_avx512) == Isa::kAvx2);
  CHECK(Name(without_avx512) == "avx2");
#elif defined(__aarch64__)
  if (Has(ActiveIsa(), Isa::kNeonDot)) CHECK(Chosen(Isa::kNeonDot) == Isa::kNeonDot);
#endif
}

// A kernel that stood down would otherwise go unnoticed, since the tests would pass without it. The system may deny
// AMX.
TEST_CASE("the kernels of this processor pass their self-checks") {
  for (const Isa feature : {Isa::kAvxVnni, Isa::kNeonDot, Isa::kNeonI8mm}) {
    if (Has(ActiveIsa(), feature)) CHECK(PassesSelfCheck(feature));
  }
  if (Has(ActiveIsa(), Isa::kAmx) && os::RequestAmxTiles()) CHECK(PassesSelfCheck(Isa::kAmx));
}

TEST_CASE("extensions keep the name of the instruction set that they extend") {
  CHECK(Name(Isa::kAvx512Bf16) == "avx512vnni");
  CHECK(Name(Isa::kAvx512Vbmi | Isa::kAvxVnni) == "avx512vnni");
  CHECK(SupportedIsas().front() == Isa::kBaseline);
  CHECK(Has(SupportedIsas().back(), ActiveIsa()));
}

}  // namespace
}  // namespace ortolan
