#include "graph/built.h"

namespace ortolan {

std::string_view WhyLeftOut(std::string_view name) {
  for (const Omission& omission : kOmissions) {
    if (IsListed(name, omission.operators)) return omission.cause;
  }
  return {};
}

}  // namespace ortolan
