#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "c/table/abi.h"
#include "ortolan/options.h"

namespace ortolan::capi {

// The operators belong to the client. Several may have one name, for different types or opsets.
struct OperatorDomain {
  std::string name;
  std::vector<const OrtCustomOp*> operators;
};

// Adds a kernel factory for each name.
void AddOperators(LoadOptions& options, std::span<const std::shared_ptr<const OperatorDomain>> domains);

}  // namespace ortolan::capi
