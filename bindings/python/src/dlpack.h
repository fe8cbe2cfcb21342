#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <string_view>

#include "text.h"

namespace ortolan::python {

// What an unused DLPack capsule holds.
inline nanobind::dlpack::dltensor& DlpackTensor(const nanobind::capsule& capsule) {
  struct Versioned {
    uint32_t major, minor;
    void* context;
    void* deleter;
    uint64_t flags;
    nanobind::dlpack::dltensor tensor;
  };
  const std::string_view name = capsule.name() == nullptr ? "" : capsule.name();
  if (name == "dltensor") return *static_cast<nanobind::dlpack::dltensor*>(capsule.data());
  auto* versioned = static_cast<Versioned*>(capsule.data());
  if (name != "dltensor_versioned" || versioned->major != 1) Refuse("the capsule is not an unused tensor of DLPack 1");
  return versioned->tensor;
}

// NumPy exchanges only its own types, so the others pass through it relabelled as unsigned integers.
inline uint8_t& DlpackTypeCode(const nanobind::capsule& capsule) { return DlpackTensor(capsule).dtype.code; }

}  // namespace ortolan::python
