#pragma once

#include <memory>

#include "providers/plugin/library.h"
#include "providers/plugin/plugins.h"

namespace ortolan {

// One session's use of an open library.
std::shared_ptr<const Delegate> MakeDelegate(std::shared_ptr<const Library> library, const Plugins::Settings& settings);

}  // namespace ortolan
