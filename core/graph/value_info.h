#pragma once

#include <optional>
#include <string>

#include "graph/dim.h"
#include "tensor/data_type.h"

namespace ortolan {

// What is known of a value before it is computed. Only a tensor has a type and a shape.
struct ValueInfo {
  DataType type = DataType::kUnknown;
  std::optional<Dims> shape;                // Empty if the rank is unknown.
  DataType item_type = DataType::kUnknown;  // Of the tensors in a sequence.
};

// Prints as float32[s1, 3].
void Print(std::string& out, const ValueInfo& info);

}  // namespace ortolan
