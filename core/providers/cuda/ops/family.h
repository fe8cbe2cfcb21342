#pragma once

// How an operator gets device code. Its attributes' checks and its shape rule stay those of the core's record.

#include <memory>
#include <span>
#include <string_view>

#include "base/error.h"
#include "graph/graph.h"
#include "providers/cuda/ops/tensors.h"
#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

class DeviceCode {
 public:
  virtual ~DeviceCode() = default;

  virtual void Run(Step& step) const = 0;
  // The order of axes in which a constant input should lie, or none for a dense one.
  virtual Shape OrderOf(size_t /*input*/, const Shape& /*shape*/) const { return {}; }
};

// Sets of inputs are bits, of which the last stands for all later inputs too.
struct Needs {
  static constexpr uint32_t kAll = UINT32_MAX;

  bool floats = false;        // Its first input must be of floats. Otherwise int32, int64 and bool will do too.
  bool heavy = false;         // It does enough arithmetic for each element to repay any copies.
  uint32_t codes = 0;         // The inputs that may hold quantised weights. No kernel makes those, so they are dense.
  uint32_t on_host = 0;       // The inputs that the host reads, such as shapes and axes.
  uint32_t as_arguments = 0;  // Those that may stay on the host if they have one element.
  // Those that it can update in place. Their new values are, in order, the outputs from `first_cache_output` on.
  uint32_t caches = 0;
  size_t first_cache_output = 0;

  static constexpr bool Has(uint32_t inputs, size_t input) { return (inputs >> std::min<size_t>(input, 31) & 1) != 0; }
};

inline constexpr Needs kHeavy = {.floats = true, .heavy = true};

struct DeviceOperator {
  std::string_view name;
  Needs needs;
  // Throws the reason if it cannot run that node. Null where the core's own code serves, since it only makes views.
  std::shared_ptr<const DeviceCode> (*make)(const Node& node) = nullptr;
};

using DeviceOperators = std::span<const DeviceOperator>;

// kArguments go to the constructor after the node.
template <class Code, auto... kArguments>
constexpr DeviceOperator Implement(std::string_view name, Needs needs = {}) {
  return {name, needs, []([[maybe_unused]] const Node& node) -> std::shared_ptr<const DeviceCode> {
            if constexpr (std::is_default_constructible_v<Code>) {
              return std::make_shared<Code>();
            } else {
              return std::make_shared<Code>(node, kArguments...);
            }
          }};
}

DeviceOperators AttentionOperators();
DeviceOperators ConvolutionOperators();
DeviceOperators ElementwiseOperators();
DeviceOperators GradientOperators();
DeviceOperators IndexingOperators();
DeviceOperators LowBitOperators();
DeviceOperators MicrosoftOperators();
DeviceOperators MovementOperators();
DeviceOperators ProductOperators();
DeviceOperators ReductionOperators();
DeviceOperators ResizeOperators();
DeviceOperators RowOperators();

}  // namespace ortolan::cuda
