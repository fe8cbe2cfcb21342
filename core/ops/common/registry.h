#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/operator.h"

namespace ortolan {

// The operators of one file.
struct Family {
  std::string_view name;  // As in "matmul_ops".
  Operators operators;
};

// Every family of this build. The build writes this function.
std::vector<Family> BuiltInFamilies();

// Finds operators by name. It holds no record, so each must outlive it.
class Registry {
 public:
  // Starts with the built-in ones.
  Registry();

  // Replaces any operator of the same name.
  void Add(const Operator& record) { records_[record.name] = &record; }
  const Operator* Find(std::string_view name) const;
  // In alphabetical order.
  std::vector<std::string_view> Names() const;

 private:
  std::unordered_map<std::string_view, const Operator*> records_;
};

}  // namespace ortolan
