#include "exchange.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <unordered_map>

#include "base/os/os.h"
#include "text.h"

namespace ortolan::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr int32_t kCpu = nb::device::cpu::value;

// DLManagedTensorVersioned.
struct Managed {
  uint32_t major = 1, minor = 0;
  void* context = nullptr;
  void (*deleter)(Managed*) = nullptr;
  uint64_t flags = 0;
  nb::dlpack::dltensor view;
};

struct Spelling {
  DataType type;
  Code code;
};

constexpr Spelling kSpellings[] = {
    {DataType::kFloat32, Code::Float}, {DataType::kInt64, Code::Int},     {DataType::kBool, Code::Bool},
    {DataType::kFloat64, Code::Float}, {DataType::kFloat16, Code::Float}, {DataType::kBfloat16, Code::Bfloat},
    {DataType::kInt32, Code::Int},     {DataType::kInt16, Code::Int},     {DataType::kInt8, Code::Int},
    {DataType::kUint8, Code::UInt},    {DataType::kUint16, Code::UInt},   {DataType::kUint32, Code::UInt},
    {DataType::kUint64, Code::UInt},
};

nb::dlpack::dtype Spelled(const Spelling& spelling) {
  return {static_cast<uint8_t>(spelling.code), static_cast<uint8_t>(8 * SizeOf(spelling.type)), 1};
}

// How many elements lie from the first to the last.
int64_t Extent(const Shape& shape, const Shape& strides) {
  if (ElementCount(shape) == 0) return 0;
  int64_t extent = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(strides[axis] >= 0, "a tensor cannot have the strides {}", strides);
    extent += (shape[axis] - 1) * strides[axis];
  }
  return extent;
}

Tensor BorrowView(const nb::dlpack::dltensor& view, std::shared_ptr<const void> owner) {
  Require(view.device.device_type == kCpu, "expected a tensor on the CPU");
  const auto* spelling = std::ranges::find(kSpellings, view.dtype, Spelled);
  Require(spelling != std::end(kSpellings), "cannot take elements of DLPack's type {} with {} bits",
          int{view.dtype.code}, int{view.dtype.bits});
  Shape shape(view.shape, view.shape + view.ndim);
  Shape strides = view.strides == nullptr ? DenseStrides(shape) : Shape(view.strides, view.strides + view.ndim);
  const int64_t extent = Extent(shape, strides);
  Require(view.data != nullptr || extent == 0, "a tensor of shape {} has no memory", shape);
  const std::byte* data = static_cast<const std::byte*>(view.data) + view.byte_offset;
  return Tensor::Borrow(spelling->type, {extent}, data, std::move(owner)).Strided(std::move(shape), std::move(strides));
}

// A tensor that the other library holds.
class Exported {
 public:
  Exported(Tensor tensor, Shape strides)
      : tensor_(std::move(tensor)), shape_(tensor_.shape()), strides_(std::move(strides)) {
    const auto* spelling = std::ranges::find(kSpellings, tensor_.type(), &Spelling::type);
    Require(spelling != std::end(kSpellings), "cannot hand over elements of type {}", tensor_.type());
    managed_.context = this;
    managed_.deleter = [](Managed* managed) { delete static_cast<Exported*>(managed->context); };
    managed_.view = {.data = tensor_.raw(),
                     .device = {kCpu, 0},
                     .ndim = static_cast<int32_t>(shape_.size()),
                     .dtype = Spelled(*spelling),
                     .shape = shape_.data(),
                     .strides = strides_.data()};
    const std::scoped_lock lock(os::ProcessMutex());
    ByAddress()[tensor_.raw()] = this;
  }
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  ~Exported() {
    const std::scoped_lock lock(os::ProcessMutex());
    const auto found = ByAddress().find(tensor_.raw());
    if (found != ByAddress().end() && found->second == this) ByAddress().erase(found);
  }

  Managed* managed() { return &managed_; }

  static Tensor At(const std::byte* address) {
    const std::scoped_lock lock(os::ProcessMutex());
    const auto found = ByAddress().find(address);
    return found == ByAddress().end() ? Tensor() : found->second->tensor_;
  }

 private:
  using Index = std::unordered_map<const std::byte*, const Exported*>;

  // Never destroyed, since the other library may hold a tensor until the process ends.
  static Index& ByAddress() {
    static auto* const index = new Index();
    return *index;
  }

  Tensor tensor_;
  Shape shape_, strides_;
  Managed managed_;
};

// Stands for one loan's memory, for as long as one buffer does.
class Lender final : public Allocator {
 public:
  explicit Lender(Exchange::Loan loan) : loan_(std::move(loan)) {}

  void* Allocate(size_t /*bytes*/) override { return loan_.tensor.raw(); }
  void Free(void* /*block*/, size_t /*bytes*/) noexcept override { delete this; }

 private:
  Exchange::Loan loan_;
};

}  // namespace

// The start of DLPackExchangeAPI.
struct Exchange::Table {
  uint32_t major, minor;
  const void* older;
  const void* allocate;
  int (*from_object)(void* object, Managed** out);
  int (*to_object)(Managed* tensor, void** out);
};

Exchange::Exchange(nb::handle tensor_class)
    : table_(static_cast<const Table*>(
          PyCapsule_GetPointer(nb::getattr(tensor_class, "__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"))) {
  if (table_ == nullptr) throw nb::python_error();
  Require(table_->major == 1, "the tensors speak version {} of DLPack, and not 1", table_->major);
}

Exchange::Loan Exchange::Borrow(nb::handle object) const {
  if (PyBool_Check(object.ptr())) return {Tensor::Scalar(object.is(Py_True))};
  if (PyLong_CheckExact(object.ptr())) return {Tensor::Scalar(nb::cast<int64_t>(object))};
  if (PyFloat_CheckExact(object.ptr())) return {Tensor::Scalar(nb::cast<double>(object))};
  Managed* managed = nullptr;
  if (table_->from_object(object.ptr(), &managed) != 0) throw nb::python_error();
  const std::shared_ptr<const void> owner(managed, managed->deleter);
  return {BorrowView(managed->view, owner), owner};
}

nb::object Exchange::Export(Tensor tensor, const Shape& strides) const {
  auto* const exported = new Exported(std::move(tensor), strides);
  void* object = nullptr;
  if (table_->to_object(exported->managed(), &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

Tensor Reclaim(const Tensor& borrowed) {
  const Tensor exported = Exported::At(borrowed.raw());
  if (!exported || exported.type() != borrowed.type() || exported.buffer().allocator() == nullptr) return {};
  const Buffer& buffer = exported.buffer();
  if (borrowed.raw() + borrowed.buffer().capacity() > buffer.data() + buffer.capacity()) return {};
  return exported.Strided(borrowed.shape(), borrowed.strides());
}

Tensor Writable(const Exchange::Loan& loan) {
  const Tensor& tensor = loan.tensor;
  return Tensor(tensor.type(), {Extent(tensor.shape(), tensor.strides())}, *new Lender(loan))
      .Strided(tensor.shape(), tensor.strides());
}

}  // namespace ortolan::python
