#pragma once

// How a run reuses the memory of an input that an output is bound to.

#include <vector>

#include "arrays.h"
#include "session/session.h"

namespace ortolan::python {

// The arrays that outputs will be copied to. One that is also an input is the run's to write over, which lets an
// operator update a cache in place.
class Targets {
 public:
  // `arrays` is a dict by output name, or None. For an output that should stay on a device it has a DeviceTensor, or
  // None.
  Targets(const Session& session, nb::handle arrays, std::vector<Value>& inputs, Lenders& lenders);

  std::span<const DeviceOutput> on_devices() const { return on_devices_; }

  // An output as a Python value: its very target, if it is there already.
  nb::object Result(size_t output, const Value& value) const;

 private:
  struct Donation {
    size_t output;
    nb::object array;
    const std::byte* data;
    DataType type;
    Shape shape;
  };

  std::vector<Donation> donations_;
  std::vector<DeviceOutput> on_devices_;
};

}  // namespace ortolan::python
