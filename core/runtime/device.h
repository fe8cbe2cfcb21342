#pragma once

#include <string>
#include <utility>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// A memory space that the CPU cannot read. Its tensors are dense, and each holds a reference to it.
class Device {
 public:
  Device(std::string memory, int id, int dlpack_type)
      : memory_(std::move(memory)), id_(id), dlpack_type_(dlpack_type) {}
  virtual ~Device() = default;

  // As in "cuda". Providers that give the same name share addresses.
  const std::string& memory() const { return memory_; }
  int id() const { return id_; }
  int dlpack_type() const { return dlpack_type_; }

  virtual Tensor Allocate(DataType type, Shape shape) const = 0;
  // Wraps memory that someone else owns.
  virtual Tensor Borrow(DataType type, Shape shape, const void* data) const = 0;
  // Both pointers are either on the host or on a device of this name.
  virtual void Copy(const Tensor& from, Tensor to) const = 0;

 private:
  std::string memory_;
  int id_;
  int dlpack_type_;
};

// Whether a device can hold elements of that type: those of a whole number of bytes.
constexpr bool FitsDevices(DataType type) { return TraitsOf(type).bits >= 8; }

// In the functions below, a null device means the host.
bool SamePlace(const Device* a, const Device* b);
// Copies between dense tensors of one size, wherever they lie.
void Transfer(const Tensor& from, Tensor to);
// The tensor itself if it lies there, and else a copy, which on the host takes the context's memory.
Tensor MovedTo(const Context& context, const Tensor& tensor, const Device* device);

}  // namespace ortolan
