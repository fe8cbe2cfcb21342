#pragma once

// Ortolan's C++ API, which docs/cpp.md introduces. Errors are thrown as ortolan::Error.
//
// Two more headers are not included here: host.h is for language bindings, and tools.h for profilers and the like.

#include "ortolan/array.h"
#include "ortolan/custom.h"
#include "ortolan/environment.h"
#include "ortolan/error.h"
#include "ortolan/session.h"
