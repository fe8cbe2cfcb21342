#include "tensor/data_type.h"

#include <iterator>

#include "base/error.h"

namespace ortolan {

DataType ToDataType(int64_t number) {
  Require(number > 0 && number < std::ssize(kTypeTraits), "{} is not the number of a known element type", number);
  return static_cast<DataType>(number);
}

void Print(std::string& out, DataType type) { out += TraitsOf(type).name; }

void RefuseType(DataType type) { Refuse("does not take elements of type {}", type); }

}  // namespace ortolan
