#pragma once

#include <memory>
#include <string>

#include "providers/cuda/ops/family.h"

namespace ortolan::cuda {

// How the device would run a node that is bound and inferred, or why it cannot.
struct Implementation {
  explicit Implementation(const Node& node);

  explicit operator bool() const { return record != nullptr; }

  const DeviceOperator* record = nullptr;
  std::shared_ptr<const DeviceCode> code;  // Null for a view.
  std::string reason;
};

}  // namespace ortolan::cuda
