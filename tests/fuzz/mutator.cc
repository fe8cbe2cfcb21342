// Changing bytes seldom leaves a model that loads. This changes what a model says, and keeps it well formed.

#include <algorithm>
#include <cstring>
#include <limits>

#include "message.h"
#include "tensor/convert.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace ortolan::fuzz {
namespace {

// Field numbers from onnx.proto.
constexpr uint64_t kTensorSizes = 1, kTensorType = 2, kTensorName = 8, kRawData = 9;
constexpr uint64_t kNodeInput = 1, kNodeOutput = 2, kOperatorName = 4;
constexpr uint64_t kGraphNode = 1, kInitializer = 5, kAxisSize = 1, kElementType = 1, kDeclaredShape = 2;

constexpr int64_t kLastType = 28;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kSizes[] = {0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33, 65};
constexpr int64_t kHugeSizes[] = {300, 1LL << 31, 1LL << 33, 1LL << 44, 1LL << 52};
constexpr int64_t kIntegers[] = {-1,        -1,        -2,        -3,        32,        64,        255,
                                 1000,      1 << 16,   1 << 22,   INT32_MAX, INT32_MIN, 1LL << 31, 1LL << 32,
                                 1LL << 40, 1LL << 55, 1LL << 62, INT64_MAX, INT64_MAX, INT64_MIN, -INT64_MAX};
constexpr double kReals[] = {
    0,   -1,   0.5,  1,    2,     1e-40,     1e-9,       1e4,
    3e9, -3e9, 1e19, 3e38, -3e38, kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
constexpr const char* kWrappers[] = {"Transpose",      "Transpose", "Identity", "Shape",           "Squeeze",
                                     "Flatten",        "Neg",       "NonZero",  "ConstantOfShape", "Optional",
                                     "SplitToSequence"};

// kUnknown for any type whose elements are not whole bytes of raw data.
DataType RawType(Field& tensor) {
  const Field* code = tensor.Find(kTensorType);
  if (code == nullptr || code->integer < 1 || code->integer > kLastType) return DataType::kUnknown;
  const auto type = static_cast<DataType>(code->integer);
  return type == DataType::kString || TraitsOf(type).bits < 8 ? DataType::kUnknown : type;
}

// Repeats or cuts a tensor's data to suit its sizes and its type.
void Refit(Field& tensor) {
  Field* raw = tensor.Find(kRawData);
  if (raw == nullptr || RawType(tensor) == DataType::kUnknown) return;
  auto bytes = static_cast<double>(SizeOf(RawType(tensor)));
  for (const Field& field : tensor.fields)
    bytes *= field.number == kTensorSizes ? static_cast<double>(field.integer) : 1;
  if (!(bytes >= 0 && bytes <= 1 << 14)) return;
  if (raw->bytes.empty()) raw->bytes.resize(1);
  while (static_cast<double>(raw->bytes.size()) < bytes) raw->bytes += raw->bytes;
  raw->bytes.resize(static_cast<size_t>(bytes));
}

// Its output has the input's name and a prime.
Field NodeAfter(const std::string& input, const std::string& op) {
  return {.number = kGraphNode,
          .kind = Kind::kNode,
          .fields = {Field::Text(kNodeInput, input), Field::Text(kNodeOutput, input + "'"),
                     Field::Text(kOperatorName, op)}};
}

Field Initializer(const std::string& name, const std::vector<int64_t>& values) {
  const std::string raw(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t));
  return {.number = kInitializer,
          .kind = Kind::kTensor,
          .fields = {Field::Integer(kTensorSizes, std::ssize(values)),
                     Field::Integer(kTensorType, static_cast<int64_t>(DataType::kInt64)),
                     Field::Text(kTensorName, name), Field::Text(kRawData, raw)}};
}

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : state_(seed) {}

  uint64_t Below(uint64_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 33) % limit;
  }

  void Mutate(Field& model) {
    Survey(model);
    switch (Below(19)) {
      case 0:
      case 1: ReplaceEverywhere(Kind::kAxis, kAxisSize, kTensorSizes, Below(4) > 0 ? OneOf(kSizes) : Integer(0)); break;
      case 2:
        ReplaceEverywhere(Kind::kInner, kElementType, kTensorType, 1 + static_cast<int64_t>(Below(kLastType)));
        break;
      case 3:
      case 4:
      case 5: ChangeElement(Any(Kind::kTensor)); break;
      case 6:
      case 7: ChangeShape(Any(Kind::kTensor)); break;
      case 8: Rewire(Any(Kind::kNode)); break;
      case 9: Wrap(Any(Kind::kGraph)); break;
      case 10: ChangeField(OneOf(messages_)); break;
      case 11: ChangeField(Any(Below(2) > 0 ? Kind::kOpset : Kind::kNode)); break;
      case 12:
      case 13: Stretch(Any(Kind::kGraph), OneOf(kHugeSizes)); break;
      case 14:
        ReplaceEverywhere(Kind::kAxis, kAxisSize, kTensorSizes, 0);
        ReplaceEverywhere(Kind::kAxis, kAxisSize, kTensorSizes, OneOf(kHugeSizes));
        break;
      default: ChangeField(Any(Kind::kAttribute));
    }
  }

  // Gives a node an attribute of another model's, or the name of its operator.
  void Graft(Field& model, Field& donor) {
    Survey(donor);
    Field* gift = Below(2) > 0 ? Any(Kind::kAttribute) : Any(Kind::kNode)->Find(kOperatorName);
    Survey(model);
    if (gift != nullptr) Any(Kind::kNode)->fields.push_back(*gift);
  }

 private:
  template <class Items>
  auto OneOf(const Items& items) -> std::remove_cvref_t<decltype(items[0])> {
    return items[Below(std::size(items))];
  }

  int64_t Integer(int64_t old) {
    const uint64_t way = Below(5);
    if (way == 0) return static_cast<int64_t>(old + Below(9) - 4);
    return way < 3 ? OneOf(kSizes) : OneOf(kIntegers);
  }

  void Survey(Field& model) {
    messages_ = {&model};
    for (size_t next = 0; next < messages_.size(); ++next) {
      for (Field& field : messages_[next]->fields) {
        if (field.kind != Kind::kLeaf) messages_.push_back(&field);
      }
    }
  }

  // A message of that kind, or of any if the model has none.
  Field* Any(Kind kind) {
    std::vector<Field*> found = messages_;
    std::erase_if(found, [&](const Field* message) { return message->kind != kind; });
    return OneOf(found.empty() ? messages_ : found);
  }

  Field* AnyField(Field* message, uint64_t number) {
    std::vector<Field*> found;
    for (Field& field : message->fields) {
      if (field.number == number && field.kind == Kind::kLeaf) found.push_back(&field);
    }
    return found.empty() ? nullptr : OneOf(found);
  }

  // Changes one size or type in all tensors and declarations, so that they still fit together.
  void ReplaceEverywhere(Kind declaration, uint64_t in_declaration, uint64_t in_tensor, int64_t value) {
    const Field* chosen =
        Below(2) > 0 ? AnyField(Any(Kind::kTensor), in_tensor) : AnyField(Any(declaration), in_declaration);
    if (chosen == nullptr) return;
    const int64_t old = chosen->integer;
    for (Field* message : messages_) {
      const bool is_tensor = message->kind == Kind::kTensor;
      if (!is_tensor && message->kind != declaration) continue;
      for (Field& field : message->fields) {
        if (field.number == (is_tensor ? in_tensor : in_declaration) && field.integer == old) field.integer = value;
      }
      if (is_tensor) Refit(*message);
    }
  }

  void ChangeElement(Field* tensor) {
    const DataType type = RawType(*tensor);
    Field* raw = tensor->Find(kRawData);
    if (raw == nullptr || (!IsInteger(type) && !IsFloat(type)) || raw->bytes.size() < SizeOf(type))
      return ChangeField(tensor);
    const int64_t integer = Integer(0);
    const double real = OneOf(kReals);
    int64_t element = integer;
    if (IsFloat(type)) Convert(DataType::kFloat64, &real, type, &element, 1);
    const size_t size = SizeOf(type), count = raw->bytes.size() / size;
    const bool all = Below(4) == 0;
    for (size_t i = all ? 0 : Below(count); i < count; i += all ? 1 : count)
      std::memcpy(&raw->bytes[i * size], &element, size);
  }

  void ChangeShape(Field* tensor) {
    if (tensor->kind != Kind::kTensor) return ChangeField(tensor);
    Field* size = AnyField(tensor, kTensorSizes);
    if (size == nullptr || Below(4) == 0) {
      tensor->fields.insert(tensor->fields.begin() + static_cast<ptrdiff_t>(Below(tensor->fields.size() + 1)),
                            Field::Integer(kTensorSizes, OneOf(kSizes)));
    } else if (Below(4) == 0) {
      tensor->fields.erase(tensor->fields.begin() + (size - tensor->fields.data()));
    } else {
      size->integer = Integer(size->integer);
    }
    Refit(*tensor);
    ForgetDeclaredShapes();
  }

  // Or they would refuse a new one.
  void ForgetDeclaredShapes() {
    for (Field* message : messages_) {
      if (message->kind != Kind::kInner) continue;
      if (Field* shape = message->Find(kDeclaredShape)) shape->number = 100;
    }
  }

  void Rewire(Field* node) {
    const Field* other = AnyField(Any(Kind::kNode), Below(3) > 0 ? kNodeInput : kNodeOutput);
    const std::string name = other != nullptr && Below(4) > 0 ? other->bytes : "";
    Field* end = AnyField(node, Below(4) > 0 ? kNodeInput : kNodeOutput);
    if (end != nullptr && Below(3) > 0) {
      end->bytes = name;
    } else {
      node->fields.push_back(Below(3) > 0 ? Field::Text(kNodeInput, name) : Field::Text(kNodeOutput, "more"));
    }
  }

  // Puts a node before an input, which thus becomes a view, a size or a value of another kind.
  void Wrap(Field* graph) {
    Field* input = AnyField(Any(Kind::kNode), kNodeInput);
    if (input == nullptr) return;
    const std::string name = input->bytes;
    input->bytes += "'";
    graph->fields.push_back(NodeAfter(name, OneOf(kWrappers)));
  }

  // Makes one size huge in all tensors that have it. They become views through Expand, which need no memory.
  void Stretch(Field* graph, int64_t huge) {
    const Field* chosen = AnyField(Any(Kind::kTensor), kTensorSizes);
    if (chosen == nullptr) return;
    const int64_t old = chosen->integer;
    std::vector<Field> added;
    for (Field& tensor : graph->fields) {
      if (tensor.kind != Kind::kTensor || tensor.Find(kTensorName) == nullptr) continue;
      std::vector<int64_t> shape;
      for (Field& size : tensor.fields) {
        if (size.number != kTensorSizes) continue;
        shape.push_back(size.integer == old ? huge : size.integer);
        if (size.integer == old) size.integer = 1;
      }
      if (std::ranges::count(shape, huge) == 0) continue;
      Refit(tensor);
      const std::string name = tensor.Find(kTensorName)->bytes;
      RenameInputs(name);
      added.push_back(NodeAfter(name, "Expand"));
      added.back().fields.push_back(Field::Text(kNodeInput, name + "#"));
      added.push_back(Initializer(name + "#", shape));
    }
    ForgetDeclaredShapes();
    graph->fields.insert(graph->fields.end(), added.begin(), added.end());
  }

  void RenameInputs(const std::string& name) {
    for (Field* message : messages_) {
      for (Field& field : message->fields) {
        if (message->kind == Kind::kNode && field.number == kNodeInput && field.bytes == name) field.bytes += "'";
      }
    }
  }

  void ChangeField(Field* message) {
    std::vector<Field>& fields = message->fields;
    if (fields.empty()) return;
    // An attribute's value stands between its name and its type.
    const bool inner = message->kind == Kind::kAttribute && fields.size() > 2 && Below(16) > 0;
    const auto field =
        fields.begin() + static_cast<ptrdiff_t>(inner ? 1 + Below(fields.size() - 2) : Below(fields.size()));
    if (field->kind != Kind::kLeaf || Below(8) == 0) {
      Below(3) > 0 ? fields.erase(field) : fields.insert(field, Field(*field));
    } else if (field->encoding == Encoding::kVarint) {
      field->integer = Integer(field->integer);
    } else if (field->encoding == Encoding::kFixed32) {
      const auto real = static_cast<float>(OneOf(kReals));
      std::memcpy(field->bytes.data(), &real, sizeof real);
    } else if (field->encoding == Encoding::kDelimited) {
      const size_t size = field->bytes.size();
      field->bytes.resize(size + 16);
      field->bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(field->bytes.data()), size, size + 16));
    }
  }

  uint64_t state_;
  std::vector<Field*> messages_;
};

bool ParseModel(const uint8_t* data, size_t size, Field& model) {
  model.kind = Kind::kModel;
  return Parse({reinterpret_cast<const char*>(data), size}, model);
}

// Gives 0 for a model that is too long, which libFuzzer takes as no mutation.
size_t Store(const Field& model, uint8_t* data, size_t max_size) {
  const std::string bytes = Serialize(model);
  return bytes.size() <= max_size ? bytes.copy(reinterpret_cast<char*>(data), max_size) : 0;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Mutator mutator(seed);
  Field model;
  if (mutator.Below(32) == 0 || !ParseModel(data, size, model)) return LLVMFuzzerMutate(data, size, max_size);
  mutator.Mutate(model);
  return Store(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other, size_t other_size,
                                            uint8_t* out, size_t max_size, unsigned seed) {
  Mutator mutator(seed);
  Field model, donor;
  // libFuzzer would cross over as often as it mutates, though few grafts fit.
  if (mutator.Below(12) > 0 || !ParseModel(data, size, model) || !ParseModel(other, other_size, donor)) return 0;
  mutator.Graft(model, donor);
  return Store(model, out, max_size);
}

}  // namespace ortolan::fuzz
