#pragma once

#include <memory>

#include "providers/plugin/library.h"

namespace ortolan {

// Makes the Device that the library owns. Each tensor on it holds a reference to the library.
std::unique_ptr<const Device> MakeDevice(const Library& library, int id);

}  // namespace ortolan
