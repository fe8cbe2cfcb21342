#pragma once

// The one registry of the Python objects that the core refers to. The core holds no reference count itself, so it
// can destroy a graph on any thread, without the GIL, and after the interpreter has gone.

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

namespace ortolan::python {

namespace nb = nanobind;

// What the core keeps in place of an object. Any thread may copy or destroy it.
class Reference {
 public:
  // Needs the GIL. Throws once the registry has dropped the object.
  nb::object Get() const;

 private:
  friend class References;

  explicit Reference(std::shared_ptr<PyObject*> slot) : slot_(std::move(slot)) {}

  std::shared_ptr<PyObject*> slot_;
};

// The references of one graph. They are dropped with it, or when the interpreter exits. All of it needs the GIL.
// Where Python has none, only the loading thread takes references, and only the last owner drops them.
class References {
 public:
  References();
  References(const References&) = delete;
  References& operator=(const References&) = delete;
  ~References();

  Reference Take(nb::handle object);
  void Drop() noexcept;
  // Shows them to the garbage collector, as tp_traverse does.
  int Traverse(visitproc visit, void* argument) const;

  // How many the whole registry holds.
  static size_t Count();
  // Arranges for what is left to be dropped when the interpreter exits, after the last __del__ that can run a session.
  static void DropAllAtExit();

 private:
  std::vector<std::shared_ptr<PyObject*>> slots_;
  References* previous_ = nullptr;
  References* next_ = nullptr;
};

}  // namespace ortolan::python
