#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "arrays.h"
#include "ortolan/host.h"
#include "references.h"

namespace ortolan::python {

// A session as a Python object holds it: with the objects that its graph calls, and those whose memory it borrows.
struct Handle : Host::Handle {
  Handle(InferenceSession session, std::unique_ptr<References> taken, Lenders lent = {});

  std::unique_ptr<References> references;
  Lenders lenders;
};

// For a class that begins with a Handle, so that a cycle through its references is collected.
nb::type_slots CollectedWithReferences();

// Adds the class `Session`, which _core.pyi describes.
void BindSession(nb::module_& module);

}  // namespace ortolan::python
