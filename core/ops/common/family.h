#pragma once

// All that a file of operators usually needs. A file named some_things_ops.cc defines `Operators SomeThingsOps()`,
// and the build finds it by that name.

// IWYU pragma: begin_exports
#include "base/error.h"
#include "base/integer.h"
#include "graph/call.h"
#include "graph/operator.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "ops/common/tensors.h"
// IWYU pragma: end_exports
