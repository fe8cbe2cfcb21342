#pragma once

// Between the core's values and the plain forms of bindings/node/lib/native.d.ts.

#include <vector>

#include "js.h"
#include "ortolan/array.h"
#include "ortolan/model.h"

namespace ortolan::web {

Array ReadValue(Js plain);
Js WriteValue(const Array& value);
Js WritePorts(const std::vector<PortInfo>& ports);

}  // namespace ortolan::web
