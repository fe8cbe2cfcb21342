#include "ops/common/registry.h"

#include <algorithm>

#include "base/error.h"
#include "graph/built.h"

namespace ortolan {

Registry::Registry() {
  for (const Family& family : BuiltInFamilies()) {
    for (const Operator& record : family.operators) {
      if (record.name.empty()) continue;
      if (Find(record.name) != nullptr) Fail(ErrorCode::kFail, "internal error: {} is defined twice", record.name);
      if (WhyLeftOut(record.name).empty()) Add(record);
    }
  }
}

const Operator* Registry::Find(std::string_view name) const {
  const auto found = records_.find(name);
  return found == records_.end() ? nullptr : found->second;
}

std::vector<std::string_view> Registry::Names() const {
  std::vector<std::string_view> names;
  names.reserve(records_.size());
  for (const auto& [name, record] : records_) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace ortolan
