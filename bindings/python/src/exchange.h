#pragma once

// Another library's tensors as Ortolan's, and back, through DLPack's C exchange API. Nothing is copied, any strides
// will do, and neither library is built against the other.

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "ortolan/array.h"

namespace ortolan::python {

namespace nb = nanobind;

class Exchange {
 public:
  // A tensor's elements, and what keeps them alive. The last holder may be any thread, and needs no GIL.
  struct Loan {
    Array tensor;
    std::shared_ptr<const void> owner;
  };

  // `tensor_class` has `__dlpack_c_exchange_api__`.
  explicit Exchange(nb::handle tensor_class);

  // A Python number becomes a scalar.
  Loan Borrow(nb::handle object) const;

  // An object that shares the tensor's memory and keeps it alive. No stride may be negative.
  nb::object Export(Array tensor, std::vector<int64_t> strides) const;

 private:
  struct Table;

  const Table* table_;
};

// The same elements in the buffer that they were exported from, or no value. Once the other library has released
// them, nothing else refers to that buffer, and a run may write over it.
Array Reclaim(const Array& borrowed);

}  // namespace ortolan::python
