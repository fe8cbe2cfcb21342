#include "references.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "ortolan/error.h"
#include "ortolan/host.h"

namespace ortolan::python {
namespace {

References* first = nullptr;  // The process's mutex guards the list.
std::atomic<size_t> count = 0;

}  // namespace

nb::object Reference::Get() const {
  if (*slot_ == nullptr) throw Error(ErrorCode::kFail, "its Python code is gone, since the session was closed");
  return nb::borrow(*slot_);
}

References::References() {
  const std::scoped_lock lock(Host::ProcessMutex());
  next_ = std::exchange(first, this);
  if (next_ != nullptr) next_->previous_ = this;
}

References::~References() {
  {
    const std::scoped_lock lock(Host::ProcessMutex());
    (previous_ != nullptr ? previous_->next_ : first) = next_;
    if (next_ != nullptr) next_->previous_ = previous_;
  }
  Drop();
}

Reference References::Take(nb::handle object) {
  slots_.push_back(std::make_shared<PyObject*>(object.ptr()));
  object.inc_ref();
  ++count;
  return Reference(slots_.back());
}

// Dropping an object can run any code, and even destroy this.
void References::Drop() noexcept {
  count -= slots_.size();
  for (const auto& slot : std::exchange(slots_, {})) Py_CLEAR(*slot);
}

int References::Traverse(visitproc visit, void* argument) const {
  for (const auto& slot : slots_) {
    if (const int result = visit(*slot, argument); result != 0) return result;
  }
  return 0;
}

size_t References::Count() { return count; }

// The interpreter's own dict is cleared after every module, while objects can still be released. No other thread can
// run Python code by then, so the list needs no lock.
void References::DropAllAtExit() {
  const auto drop_all = [](void* /*unused*/) noexcept {
    for (References* each = first; each != nullptr;) {
      if (each->slots_.empty()) {
        each = each->next_;
      } else {
        each->Drop();
        each = first;
      }
    }
  };
  const nb::capsule hook(static_cast<void*>(&first), drop_all);
  nb::borrow<nb::dict>(PyInterpreterState_GetDict(PyInterpreterState_Get()))[hook] = nb::none();
}

}  // namespace ortolan::python
