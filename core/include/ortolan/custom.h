#pragma once

// Operators and providers that the calling program implements. Their code runs on the thread that called the
// constructor of the session, or Run. An exception that it throws reaches that caller.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ortolan/array.h"
#include "ortolan/function_ref.h"
#include "ortolan/model.h"

namespace ortolan {

// A node of a custom operator, as it is known at load.
struct NodeInfo {
  using Attribute = std::variant<int64_t, float, std::string, Array, std::vector<int64_t>, std::vector<float>,
                                 std::vector<std::string>>;

  struct Operand {
    std::string name;   // Empty if the node leaves it out.
    DeclaredType type;  // What has been inferred for an input. Undeclared if that is nothing.
    Array constant;     // The value of an input that is a constant. The kernel may keep it.
  };

  std::string name;   // May be empty.
  int64_t opset = 0;  // The version of its domain that the model imports.
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<Operand> inputs, outputs;
};

// One run of one node.
class KernelCall {
 public:
  // Read-only, and without a value where the node leaves one out. They are valid only until the kernel returns, since
  // their memory is the run's.
  virtual std::span<const Array> inputs() const = 0;
  // An input that stays valid afterwards. It is copied only if its memory would not last.
  virtual Array KeepInput(size_t input) const = 0;

  // The kernel gives each output through one of these two. The first returns it, to be filled in.
  virtual size_t output_count() const = 0;
  virtual Array AllocateOutput(size_t output, DataType type, std::span<const int64_t> shape) = 0;
  // Takes any kind of value without a copy. Borrowed memory must have an owner, unless it is an input's.
  virtual void SetOutput(size_t output, Array value) = 0;

  // Calls `body` on the run's threads for ranges that cover 0 to count - 1. `cycles_per_item` is a rough cost, which
  // decides whether threads pay. Throws if the run is asked to stop, as does CheckStop.
  virtual void ParallelFor(int64_t count, double cycles_per_item,
                           FunctionRef<void(int64_t begin, int64_t end)> body) const = 0;
  virtual void CheckStop() const = 0;

 protected:
  ~KernelCall() = default;
};

// The code and the state of one node. It lives as long as its session, and several threads may run it at once.
class CustomKernel {
 public:
  virtual ~CustomKernel() = default;

  // The shape rule: the types of the outputs, given those of the inputs. Whatever it leaves open is found out in the
  // run, but what it states lets later nodes be optimised. An output's axis that is a copy of an input's free axis has
  // the same size. A run fails if its outputs contradict the rule.
  virtual std::vector<DeclaredType> InferTypes(std::span<const DeclaredType> /*inputs*/) const { return {}; }

  virtual void Run(KernelCall& call) const = 0;

  // Whether inputs may have any strides that are not negative. Otherwise they are dense.
  virtual bool AcceptsStrides() const { return false; }
};

// Called once for each node of its operator while a model loads. It throws to refuse the node.
using KernelFactory = std::function<std::unique_ptr<CustomKernel>(const NodeInfo& node)>;

// A part of a model as a model of its own: standard ONNX at the newest opset, with constants folded.
struct ProviderGraph {
  std::string onnx;
  std::vector<std::pair<std::string, Array>> weights;  // The initializers that `onnx` marks as external data.
  size_t nodes = 0;
};

// A provider that works in the process's own memory. It throws ProviderError where the CPU might succeed in its place.
// One that is a library, or that has a device, implements ortolan/provider.h instead.
class CustomProvider {
 public:
  // Takes the graph's inputs, which are its own to keep and change, and calls `give` with each output in order. `give`
  // copies. Several threads may call it at once.
  using Function = std::function<void(std::vector<Array> inputs, FunctionRef<void(const Array& output)> give)>;

  virtual ~CustomProvider() = default;

  // Nothing if it can run here.
  virtual std::optional<std::string> WhyUnavailable() const { return std::nullopt; }
  // For each node: nothing to take it, or else the reason not to.
  virtual std::vector<std::optional<std::string>> Claim(const ProviderGraph& graph) const = 0;
  // Called for each connected region of the nodes that it has taken.
  virtual Function Compile(const ProviderGraph& graph) const = 0;
};

}  // namespace ortolan
