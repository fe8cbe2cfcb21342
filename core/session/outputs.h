#pragma once

// I/O binding: how the results of a run get to where the caller wants them.

#include <span>
#include <vector>

#include "onnx/model.h"
#include "ortolan/session.h"
#include "providers/plugin/plugins.h"
#include "session/env.h"
#include "tensor/value.h"

namespace ortolan {

// Whether the memory of two tensors overlaps.
bool Overlap(const Tensor& a, const Tensor& b);

// Copies between tensors of one type and shape, with any strides and on any devices.
void CopyAnywhere(const Context& context, const Tensor& from, const Tensor& to);

// The requested outputs of one run. It must outlive all values of that run.
class Outputs {
 public:
  // Throws unless the requests are valid.
  Outputs(Env& env, std::span<const Port> ports, std::span<const OutputRequest> requests, bool shares_caches);

  // Lets the run write over each input that is exactly an output's destination, and that shares memory with no other
  // input. That is how an operator comes to update a cache or a weight in place.
  void DonateInputs(std::span<Value> inputs);

  // The output's destination, if a region on a device can write there without spoiling what the run still reads.
  Tensor DirectDestination(const DirectOutput& direct, std::span<const Value> inputs) const;

  // Takes a value for each output of the model, and gives an array for each request.
  std::vector<Array> Deliver(const Context& context, std::span<Value> results) const;

 private:
  // Hands out the memory of one destination. Operators write in place only to memory that came from an allocator.
  class Donor final : public Allocator {
   public:
    explicit Donor(const void* memory) : memory_(const_cast<void*>(memory)) {}

    void* Allocate(size_t /*bytes*/) override { return memory_; }
    void Free(void* /*block*/, size_t /*bytes*/) noexcept override {}

   private:
    void* memory_;
  };

  std::vector<Array> Select(std::span<Value> results) const;
  // Each of these turns a result into what the request asks for.
  void Stage(const Context& context, const OutputRequest& request, Value& result) const;
  void MoveToDevice(const Context& context, const MemoryLocation& location, Value& result) const;
  void KeepOnHost(const Context& context, std::span<const int64_t> axis_order, bool any_layout, Value& result) const;

  Env& env_;
  std::span<const Port> ports_;
  std::span<const OutputRequest> requests_;
  bool shares_caches_;
  size_t destinations_ = 0;
  std::vector<Donor> donors_;
};

}  // namespace ortolan
