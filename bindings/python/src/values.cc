#include "values.h"

#include <cstring>

#include "base/function_ref.h"
#include "devices.h"
#include "text.h"

namespace ortolan::python {
namespace {

Value FromPlain(nb::handle plain, FunctionRef<Tensor(nb::handle)> to_tensor) {
  if (plain.is_none()) return {};
  if (nb::isinstance<nb::tuple>(plain)) return Value::Map(to_tensor(plain[0]), to_tensor(plain[1]));
  if (!nb::isinstance<nb::list>(plain)) return to_tensor(plain);
  std::vector<Value> items;
  for (const nb::handle item : plain) items.push_back(FromPlain(item, to_tensor));
  return Value::Sequence(std::move(items));
}

// A classifier returns a map for each row, so the common types do not go through NumPy.
nb::object Element(const Tensor& vector, int64_t index) {
  switch (vector.type()) {
    case DataType::kFloat32: return nb::float_(vector.data<float>()[index]);
    case DataType::kInt64: return nb::int_(vector.data<int64_t>()[index]);
    case DataType::kString: return ToStr(vector.data<std::string>()[index]);
    default: return ToArray(vector, false).attr("item")(index);
  }
}

}  // namespace

Value BorrowValue(nb::handle plain, Lenders& lenders) {
  if (IsDeviceTensor(plain)) return BorrowDeviceTensor(lenders.emplace_back(nb::borrow(plain)));
  return FromPlain(plain, [&](nb::handle array) { return BorrowArray(array, lenders); });
}

Value CopyValue(nb::handle plain) {
  return FromPlain(plain, [](nb::handle array) {
    Lenders lenders;
    Tensor borrowed = BorrowArray(array, lenders);
    if (borrowed.Exclusive()) return borrowed;
    Tensor copy(borrowed.type(), borrowed.shape());
    if (copy.size() > 0) std::memcpy(copy.raw(), borrowed.raw(), copy.bytes());
    return copy;
  });
}

nb::object ToPython(const Value& value, bool writable) {
  if (value.is_tensor() && value.tensor().device() != nullptr) return ToDeviceTensor(value.tensor());
  if (value.is_tensor()) return ToArray(value.tensor(), writable);
  if (value.kind() == Value::Kind::kSequence) {
    nb::list items;
    for (const Value& item : value.items()) items.append(ToPython(item, writable));
    return items;
  }
  if (value.kind() == Value::Kind::kMap) {
    nb::dict map;
    for (int64_t i = 0; i < value.keys().size(); ++i) map[Element(value.keys(), i)] = Element(value.mapped(), i);
    return map;
  }
  return nb::none();
}

}  // namespace ortolan::python
