#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "references.h"
#include "session/host.h"

namespace ortolan::python {

// A session as a Python object holds it: with the objects that its graph refers to.
struct Handle : Host::Handle {
  Handle(std::shared_ptr<const Session> session, std::unique_ptr<References> taken);

  std::unique_ptr<References> references;
};

// For a class that begins with a Handle, so that a cycle through its references is collected.
nb::type_slots CollectedWithReferences();

// Adds the class `Session`, which _core.pyi describes.
void BindSession(nb::module_& module);

}  // namespace ortolan::python
