#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/shape.h"

namespace ortolan {

// A label for each axis: its letter, or for the axes of an ellipsis 0, 1 and so on from the last one back.
using Labels = Shape;
inline constexpr int64_t kLabelCount = 128;

class EinsumEquation {
 public:
  // Throws if the text is malformed.
  explicit EinsumEquation(std::string_view text);

  size_t operands() const { return inputs_.size(); }
  // Throws unless the operand's term fits that rank.
  Labels Input(size_t operand, int64_t rank) const;
  // Takes the labels of every input.
  Labels Output(const std::vector<Labels>& inputs) const;

 private:
  // Letters, with at most one '.' for an ellipsis.
  std::vector<std::string> inputs_;
  std::string output_;
};

}  // namespace ortolan
