#pragma once

#include <memory>
#include <string>

#include "graph/operator.h"
#include "ortolan/custom.h"

namespace ortolan {

// The record of an operator that the calling program implements.
class CustomRecord : public Operator {
 public:
  CustomRecord(std::string name, KernelFactory factory);
  CustomRecord(const CustomRecord&) = delete;
  CustomRecord& operator=(const CustomRecord&) = delete;

 private:
  static std::shared_ptr<const Operation> Make(const Operator& self, const Attributes& attributes);

  std::string owned_name_;
  KernelFactory factory_;
};

}  // namespace ortolan
