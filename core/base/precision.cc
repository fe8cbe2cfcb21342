#include "base/precision.h"

#include "base/error.h"

namespace ortolan {

Precision PrecisionNamed(std::string_view name) {
  if (name == "bf16") return Precision::kBfloat16;
  Require(name == "f32", R"(the config entry ortolan.precision must be "f32" or "bf16", got {})", Quoted{name});
  return Precision::kFloat32;
}

}  // namespace ortolan
