#pragma once

#include <memory>
#include <string>

#include "graph/operator.h"
#include "session/options.h"

namespace ortolan {

// The record of an operator that the host program implements.
class CustomRecord : public Operator {
 public:
  CustomRecord(std::string name, std::shared_ptr<const CustomOperator> implementation);
  CustomRecord(const CustomRecord&) = delete;
  CustomRecord& operator=(const CustomRecord&) = delete;

 private:
  static std::shared_ptr<const Operation> Make(const Operator& self, const Attributes& attributes);

  std::string owned_name_;
  std::shared_ptr<const CustomOperator> implementation_;
};

}  // namespace ortolan
