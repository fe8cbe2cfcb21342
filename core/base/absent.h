#pragma once

// Support for absent.cc, the stub that is compiled in place of a folder which a build option turns off.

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
