#include "session/input_check.h"

#include <algorithm>

#include "base/error.h"
#include "ortolan/function_ref.h"

namespace ortolan {
namespace {

std::vector<std::string> Describe(const std::vector<DeclaredType::Axis>& axes) {
  std::vector<std::string> words;
  for (const auto& axis : axes) {
    words.push_back(axis.size ? Format("{}", *axis.size) : axis.name.empty() ? "?" : Format("{}", Quoted{axis.name}));
  }
  return words;
}

// Names the value, and is called only for a message.
using Subject = FunctionRef<std::string()>;

void CheckElements(DataType actual, DataType wanted, Subject subject) {
  if (wanted != DataType::kUnknown && actual != wanted)
    Refuse("{} is {}, but the model wants {}", subject(), actual, wanted);
}

void CheckShape(const Tensor& tensor, const std::vector<DeclaredType::Axis>& axes, Subject subject) {
  if (tensor.shape().size() != axes.size()) {
    Refuse("{} has rank {} (shape {}), but the model wants rank {} (shape {})", subject(), tensor.rank(),
           tensor.shape(), axes.size(), Describe(axes));
  }
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].size.value_or(tensor.shape()[axis]) == tensor.shape()[axis]) continue;
    Refuse("{} has shape {}, but the model wants {}: dimension {} differs", subject(), tensor.shape(), Describe(axes),
           axis);
  }
}

// Shapes count only at the top: nothing is inferred from those of a sequence's items.
void Check(const Value& value, const DeclaredType& type, bool with_shape, Subject subject) {
  const auto expect = [&](Value::Kind kind) {
    if (value.kind() != kind) Refuse("{} is {}, but the model wants {}", subject(), value.kind(), type);
  };
  switch (type.kind) {
    case DeclaredType::kUndeclared: break;
    case DeclaredType::kTensor:
    case DeclaredType::kSparseTensor:
      expect(Value::Kind::kTensor);
      CheckElements(value.tensor().type(), type.element, subject);
      if (with_shape && type.shape) CheckShape(value.tensor(), *type.shape, subject);
      break;
    case DeclaredType::kSequence:
      expect(Value::Kind::kSequence);
      for (const Value& item : value.items())
        Check(item, *type.inner, false, [&] { return "an item of " + subject(); });
      break;
    case DeclaredType::kMap:
      expect(Value::Kind::kMap);
      CheckElements(value.keys().type(), type.element, [&] { return "a key of " + subject(); });
      CheckElements(value.mapped().type(), type.inner->element, [&] { return "a value of " + subject(); });
      break;
    case DeclaredType::kOptional:
      if (value.kind() != Value::Kind::kNone) Check(value, *type.inner, with_shape, subject);
  }
}

// Callers write np.array([16000]) for a scalar, and onnxruntime takes that.
void SqueezeIfScalar(Value& value, const DeclaredType& type) {
  if (type.kind == DeclaredType::kOptional) return SqueezeIfScalar(value, *type.inner);
  if (!type.shape || !type.shape->empty() || !value.is_tensor()) return;
  if (value.tensor().rank() > 0 && value.tensor().size() == 1) value = value.tensor().ViewAs({});
}

}  // namespace

void CompleteInputs(std::span<const Port> ports, std::span<Value> values) {
  Require(values.size() == ports.size(), "the model has {} inputs, but got {}", ports.size(), values.size());
  std::vector<Quoted> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (values[i].kind() != Value::Kind::kNone) continue;
    values[i] = ports[i].initial;
    if (!ports[i].initial && ports[i].type.kind != DeclaredType::kOptional) missing.push_back({ports[i].name});
  }
  Require(missing.empty(), "the required inputs {} are missing", missing);
  for (size_t i = 0; i < ports.size(); ++i) {
    SqueezeIfScalar(values[i], ports[i].type);
    Check(values[i], ports[i].type, true, [&] { return Format("input {}", Quoted{ports[i].name}); });
  }
}

}  // namespace ortolan
