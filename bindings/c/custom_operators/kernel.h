#pragma once

// A client's OrtCustomOp as a kernel of the core.

#include <memory>
#include <string>
#include <vector>

#include "c/custom_operators/domains.h"
#include "c/session/logging.h"
#include "c/table/key_value_pairs.h"
#include "c/values/value.h"
#include "ortolan/custom.h"

namespace ortolan::capi {

struct SessionSettings {
  OrtLogger logger;
  TextMap config;
};

// What a kernel can ask about its node. It lives as long as the kernel, which may keep pointers into it.
struct OrtKernelInfo {
  const OrtCustomOp& op;
  std::string domain;
  NodeInfo node;
  std::shared_ptr<const SessionSettings> session;
  std::vector<OrtValue> constants;    // For each input. It has no value unless the input is a constant.
  std::vector<DeclaredType> outputs;  // As far as they are known at load.
};

// Uses the first of the operators that fits the node's opset, operands and types. Throws if there is none.
std::unique_ptr<CustomKernel> MakeKernel(const OperatorDomain& overloads, const NodeInfo& node,
                                         std::shared_ptr<const SessionSettings> session);

}  // namespace ortolan::capi
