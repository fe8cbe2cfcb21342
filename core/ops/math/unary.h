#pragma once

#include <string_view>

#include "graph/attributes.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// The function of the operator `name`, which is one of those in unary_ops.cc, with these attributes.
ScalarFunction ReadUnaryFunction(const Attributes& attributes, std::string_view name);

}  // namespace ortolan
