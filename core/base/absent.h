#pragma once

// For the absent.cc that takes the place of a folder which a switch leaves out.

#include <string>
#include <string_view>

#include "base/error.h"

namespace ortolan {

struct AbsentPart {
  std::string_view name, cmake_switch;

  std::string Explain() const {
    return Format("this build of Ortolan leaves out {}; build it with -D{}=ON", name, cmake_switch);
  }
  [[noreturn]] void Refuse() const { Fail(ErrorCode::kNotImplemented, "{}", Explain()); }
};

}  // namespace ortolan
