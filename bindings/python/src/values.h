#pragma once

#include "arrays.h"

namespace ortolan::python {

// Takes the plain form that `ortolan._values.types.plain` gives: None, an array, a list for a sequence, or a pair of
// arrays for a map. Outside a sequence, it may also be a DeviceTensor.
Array BorrowValue(nb::handle plain, Lenders& lenders);

// The same, in memory that Python cannot change afterwards.
Array CopyValue(nb::handle plain);

// None, an array, a DeviceTensor, a list or a dict.
nb::object ToPython(Array&& value);

}  // namespace ortolan::python
