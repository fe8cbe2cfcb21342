#pragma once

// Providers from outside the core. Each is shown parts of a model as ONNX, and compiles the regions that it claims.
// ortolan/provider.h is the same contract in C, and tells the details.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/threads/context.h"
#include "ortolan/error.h"
#include "runtime/device.h"
#include "runtime/provider.h"

namespace ortolan {

// Some nodes of a graph, as a model of their own.
struct Excerpt {
  std::string onnx;
  std::vector<std::pair<std::string, Tensor>> weights;  // The initializers that are marked as external.
  size_t nodes = 0, inputs = 0, outputs = 0;
};

struct Placement {
  std::vector<uint8_t> input_on_host, output_on_host;
  std::vector<int64_t> output_shares_input;
};

// Any number of threads may run it at once. It keeps alive whatever it needs.
class Region {
 public:
  // Allocates an output of its declared type, on the device that the placement names.
  using MakeOutput = FunctionRef<Tensor(size_t output, const Shape& shape)>;

  virtual ~Region() = default;

  virtual void Run(const Context& context, std::span<const Tensor> inputs, MakeOutput make_output) const = 0;
};

class Delegate : public Provider {
 public:
  // Null if it works in the host's memory.
  virtual const Device* device() const { return nullptr; }
  // Waits for the caller's work on the device: on the streams that the provider knows of, or on `all` streams.
  virtual void Synchronize(bool /*all*/) const {}
  // For each node, nothing if the provider takes it, and otherwise the reason why not.
  virtual std::vector<std::optional<std::string>> Claim(const Excerpt& offer) const = 0;
  // `placement` arrives with its defaults.
  virtual std::unique_ptr<const Region> Compile(const Excerpt& excerpt, Placement& placement) const = 0;
};

}  // namespace ortolan
