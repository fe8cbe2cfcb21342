#pragma once

#include <memory>

#include "ortolan/options.h"
#include "runtime/delegate.h"

namespace ortolan {

// The delegate for a provider that the calling program implements.
std::shared_ptr<const Delegate> MakeCustomDelegate(const ProviderChoice& choice);

}  // namespace ortolan
