#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <iterator>

#include "interpreter.h"
#include "tensor/cache_memory.h"
#include "text.h"

namespace ortolan::python {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t));

// By element type, each made at its first use and kept for good.
PyArray_Descr* dtypes[std::size(kTypeTraits)] = {};
nb::handle find_dtype;

PyArray_Descr* DtypeOf(DataType type) {
  PyArray_Descr*& dtype = dtypes[static_cast<size_t>(type)];
  if (dtype == nullptr) {
    nb::object found = Invoke(find_dtype, nb::make_tuple(static_cast<int>(type)));
    dtype = reinterpret_cast<PyArray_Descr*>(found.release().ptr());
  }
  return dtype;
}

DataType TypeOfDtype(PyArray_Descr* dtype) {
  const auto* known = std::ranges::find(dtypes, dtype);
  if (known != std::end(dtypes)) return static_cast<DataType>(known - dtypes);
  if (std::string_view("OSUT").find(dtype->kind) != std::string_view::npos) return DataType::kString;
  const std::string name = ToText(nb::getattr(reinterpret_cast<PyObject*>(dtype), "name"));
  const auto* named = std::ranges::find(kTypeTraits, name, &TypeTraits::name);
  Require(named != std::end(kTypeTraits), "ONNX has no element type like {}", name);
  return static_cast<DataType>(named - kTypeTraits);
}

PyArrayObject* AsArray(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

// NumPy's functions take over the reference to a dtype.
PyArray_Descr* Given(PyArray_Descr* dtype) {
  Py_INCREF(dtype);
  return dtype;
}

nb::object DenseArray(nb::handle array, PyArray_Descr* dtype) {
  PyObject* dense = nullptr;
  ParkIfEnded([&] { dense = PyArray_FromArray(AsArray(array), Given(dtype), NPY_ARRAY_CARRAY_RO); });
  return Checked(dense);
}

// As in onnxruntime, an object that is not text stands for its str().
Tensor CopyStrings(nb::handle array, Shape shape) {
  const nb::object objects = DenseArray(array, DtypeOf(DataType::kString));
  Tensor tensor(DataType::kString, std::move(shape));
  auto* const* next = static_cast<PyObject**>(PyArray_DATA(AsArray(objects)));
  for (std::string& text : tensor.values<std::string>()) {
    const nb::object item = nb::borrow(*next == nullptr ? Py_None : *next);
    text = ToText(PyBytes_Check(item.ptr()) ? item : nb::str(nb::handle(item)));
    ++next;
  }
  return tensor;
}

constexpr char kCapsuleName[] = "ortolan.Tensor";

// Stands for the memory of one array, for as long as one buffer does.
class Donor final : public Allocator {
 public:
  explicit Donor(void* data) : data_(data) {}

  void* Allocate(size_t /*bytes*/) override { return data_; }
  void Free(void* /*block*/, size_t /*bytes*/) noexcept override { delete this; }

 private:
  void* data_;
};

Shape StridesInBytes(const Tensor& tensor) {
  Shape strides = tensor.strides();
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(SizeOf(tensor.type()));
  return strides;
}

nb::object NewArray(const Tensor& tensor, void* data, int flags) {
  const Shape bytes = tensor.dense() ? Shape() : StridesInBytes(tensor);
  const auto* strides = tensor.dense() ? nullptr : reinterpret_cast<const npy_intp*>(bytes.data());
  const auto* sizes = reinterpret_cast<const npy_intp*>(tensor.shape().data());
  return Checked(PyArray_NewFromDescr(&PyArray_Type, Given(DtypeOf(tensor.type())), static_cast<int>(tensor.rank()),
                                      sizes, strides, data, flags, nullptr));
}

}  // namespace

void ImportNumpy() {
  if (_import_array() < 0) throw nb::python_error();
  find_dtype = ImportForGood("ortolan._types", "dtype_of");
  // NumPy's own types come before those of ml_dtypes, which is imported only when a model needs it.
  for (int type = 1; type < static_cast<int>(DataType::kBfloat16); ++type) DtypeOf(static_cast<DataType>(type));
}

bool IsArray(nb::handle object) { return PyArray_Check(object.ptr()); }

Tensor BorrowArray(nb::handle array, Lenders& lenders) {
  if (!IsArray(array)) Refuse("expected an array, got {}", Py_TYPE(array.ptr())->tp_name);
  PyArrayObject* fields = AsArray(array);
  const DataType type = TypeOfDtype(PyArray_DESCR(fields));
  Shape shape(PyArray_DIMS(fields), PyArray_DIMS(fields) + PyArray_NDIM(fields));
  if (type == DataType::kString) return CopyStrings(array, std::move(shape));
  PyArray_Descr* dtype = DtypeOf(type);
  lenders.push_back(PyArray_ISCARRAY_RO(fields) ? nb::borrow(array) : DenseArray(array, dtype));
  return Tensor::Borrow(type, std::move(shape), PyArray_DATA(AsArray(lenders.back())), nullptr);
}

Tensor CacheBehind(nb::handle array) {
  PyArrayObject* fields = AsArray(array);
  PyObject* base = PyArray_BASE(fields);
  if (PyCapsule_IsValid(base, kCapsuleName) == 0) return {};
  const Tensor& tensor = *static_cast<const Tensor*>(PyCapsule_GetPointer(base, kCapsuleName));
  if (!IsCache(tensor)) return {};
  // The shape, the strides and the dtype of an array can be assigned to.
  const auto each = [&](const npy_intp* first) { return std::span(first, PyArray_NDIM(fields)); };
  const bool unchanged = PyArray_DESCR(fields) == DtypeOf(tensor.type()) &&
                         std::ranges::equal(each(PyArray_DIMS(fields)), tensor.shape()) &&
                         (tensor.dense() ? PyArray_IS_C_CONTIGUOUS(fields)
                                         : std::ranges::equal(each(PyArray_STRIDES(fields)), StridesInBytes(tensor)));
  return unchanged ? tensor : Tensor();
}

Tensor DonateArray(nb::handle array, Lenders& lenders) {
  if (!IsArray(array) || !PyArray_ISCARRAY(AsArray(array))) return {};
  const Tensor borrowed = BorrowArray(array, lenders);
  if (borrowed.type() == DataType::kString) return {};
  return {borrowed.type(), borrowed.shape(), *new Donor(PyArray_DATA(AsArray(array)))};
}

nb::object ToArray(Tensor tensor, bool writable) {
  if (tensor.type() == DataType::kString) {
    nb::object array = NewArray(tensor, nullptr, 0);
    auto** next = static_cast<PyObject**>(PyArray_DATA(AsArray(array)));
    for (const std::string& text : tensor.values<std::string>()) {
      Py_XDECREF(std::exchange(*next, ToStr(text).release().ptr()));
      ++next;
    }
    return array;
  }
  if (tensor.size() == 0) return NewArray(tensor, nullptr, 0);
  nb::object array = NewArray(tensor, tensor.raw(), writable && !SharesCache(tensor) ? NPY_ARRAY_WRITEABLE : 0);
  nb::capsule owner(new Tensor(std::move(tensor)), kCapsuleName,
                    [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  if (PyArray_SetBaseObject(AsArray(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace ortolan::python
