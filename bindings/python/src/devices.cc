#include "devices.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "arrays.h"
#include "crossing.h"
#include "dlpack.h"
#include "text.h"

namespace ortolan::python {
namespace {

class DeviceTensor;

// Never destroyed. The process's mutex guards it.
std::unordered_set<DeviceTensor*>* alive = nullptr;

class DeviceTensor {
 public:
  DeviceTensor(Array tensor, nb::object owner) : tensor_(std::move(tensor)), owner_(std::move(owner)) {
    const std::scoped_lock lock(Host::ProcessMutex());
    alive->insert(this);
  }
  DeviceTensor(const DeviceTensor&) = delete;
  DeviceTensor& operator=(const DeviceTensor&) = delete;
  ~DeviceTensor() {
    const std::scoped_lock lock(Host::ProcessMutex());
    alive->erase(this);
  }

  const Array& tensor() const { return tensor_; }
  void Close() { tensor_ = {}; }

 private:
  Array tensor_;
  nb::object owner_;  // Of memory that is not the provider's to free.
};

nb::object Wrap(Array tensor, nb::object owner) {
  auto wrapped = std::make_unique<DeviceTensor>(std::move(tensor), std::move(owner));
  return nb::cast(wrapped.release(), nb::rv_policy::take_ownership);
}

// Without an address, the memory is new.
nb::object Make(nb::handle memory, int id, uint8_t type, nb::handle sizes, nb::handle address, nb::object owner) {
  Crossing crossing(nullptr);
  const MemoryLocation location{ToText(memory), id};
  const std::vector<int64_t> shape = FromInts(sizes);
  const bool borrows = !address.is_none();
  void* const data = borrows ? PyLong_AsVoidPtr(address.ptr()) : nullptr;
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  Array tensor;
  crossing.InCore([&](StopToken& /*stop*/) {
    const Environment environment = TheHost().environment();
    tensor = borrows ? environment.Borrow(location, DataType{type}, shape, data)
                     : environment.Allocate(location, DataType{type}, shape);
  });
  return Wrap(std::move(tensor), std::move(owner));
}

void CopyTensor(nb::handle from, nb::handle to) {
  Crossing crossing(nullptr);
  Lenders lenders;
  const Array source = IsDeviceTensor(from) ? BorrowDeviceTensor(from) : BorrowNumpy(from, lenders);
  Array target = IsDeviceTensor(to) ? BorrowDeviceTensor(to) : BorrowForWriting(to, lenders);
  crossing.InCore([&](StopToken& /*stop*/) { target.CopyFrom(source); });
}

// An object with `__dlpack__`, whose elements have that DLPack code.
nb::object Exporter(nb::handle self, uint8_t code) {
  Array tensor = BorrowDeviceTensor(self);
  const std::vector<size_t> shape(tensor.dims().begin(), tensor.dims().end());
  const nb::dlpack::dtype type{code, static_cast<uint8_t>(8 * SizeOf(tensor.type())), 1};
  return nb::ndarray<nb::array_api>(tensor.mutable_data(tensor.type()), shape.size(), shape.data(), self, nullptr, type,
                                    tensor.dlpack_device_type(), tensor.location().device_id)
      .cast(nb::rv_policy::reference);
}

// Consumes a DLPack capsule. The last of the fields keeps its memory alive.
nb::tuple ReadCapsule(nb::handle capsule) {
  using Imported = nb::ndarray<nb::ro>;
  Imported array;
  if (!nb::try_cast(capsule, array, false)) Refuse("the capsule is not an unused tensor of DLPack 1");
  nb::list shape;
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.size() > 0 && array.shape(axis) != 1 && array.stride(axis) != stride) {
      Refuse("a tensor on a device must be contiguous");
    }
    stride *= static_cast<int64_t>(array.shape(axis));
    shape.insert(0, array.shape(axis));
  }
  const nb::capsule owner(new Imported(array), [](void* kept) noexcept { delete static_cast<Imported*>(kept); });
  return nb::make_tuple(array.dtype().code, array.dtype().bits * array.dtype().lanes, shape,
                        reinterpret_cast<uintptr_t>(array.data()), owner);
}

}  // namespace

void BindDevices(nb::module_& module) {
  alive = new std::unordered_set<DeviceTensor*>();
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("memory", [](const DeviceTensor& self) { return ToStr(self.tensor().location().memory); })
      .def_prop_ro("device_id", [](const DeviceTensor& self) { return self.tensor().location().device_id; })
      .def_prop_ro("dlpack_type", [](const DeviceTensor& self) { return self.tensor().dlpack_device_type(); })
      .def_prop_ro("element_type", [](const DeviceTensor& self) { return static_cast<int>(self.tensor().type()); })
      .def_prop_ro("shape", [](const DeviceTensor& self) { return nb::tuple(ToInts(self.tensor().dims())); })
      .def_prop_ro("address",
                   [](const DeviceTensor& self) {
                     return reinterpret_cast<uintptr_t>(self.tensor().data(self.tensor().type()));
                   })
      .def("exporter", Exporter);
  module.def("device_tensor", Make, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("copy_tensor", CopyTensor);
  module.def("dlpack_device", [](const nb::capsule& capsule) {
    const nb::dlpack::device device = DlpackTensor(capsule).device;
    return nb::make_tuple(device.device_type, device.device_id);
  });
  module.def("read_dlpack", ReadCapsule);
}

bool IsDeviceTensor(nb::handle object) { return nb::isinstance<DeviceTensor>(object); }

Array BorrowDeviceTensor(nb::handle object) { return nb::cast<const DeviceTensor&>(object).tensor(); }

nb::object ToDeviceTensor(Array tensor) { return Wrap(std::move(tensor), nb::none()); }

void CloseDeviceTensors() {
  if (alive != nullptr) std::ranges::for_each(*alive, &DeviceTensor::Close);
}

}  // namespace ortolan::python
