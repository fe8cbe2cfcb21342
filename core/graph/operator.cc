#include "graph/operator.h"

namespace ortolan {

std::shared_ptr<const Operation> Share(const Operation* operation) {
  return std::shared_ptr<const Operation>(operation);
}

}  // namespace ortolan
