#include "values.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan::node {
namespace {

DataType TypeNamed(const std::string& name) {
  return ToDataType(std::ranges::find(kTypeTraits, name, &TypeTraits::name) - std::begin(kTypeTraits));
}

void CopyBytes(const Napi::Value& source, Tensor& tensor) {
  const auto bytes = source.As<Napi::Uint8Array>();
  Require(bytes.ElementLength() == tensor.bytes(), "{} bytes cannot be {}", bytes.ElementLength(), tensor);
  if (tensor.type() == DataType::kBool) {
    std::transform(bytes.Data(), bytes.Data() + tensor.bytes(), tensor.data<bool>(), [](uint8_t x) { return x != 0; });
  } else {
    std::copy_n(bytes.Data(), tensor.bytes(), reinterpret_cast<uint8_t*>(tensor.raw()));
  }
}

void CopyStrings(const Napi::Value& source, Tensor& tensor) {
  std::vector<std::string> strings = ReadList(source, ReadString);
  Require(std::ssize(strings) == tensor.size(), "{} strings cannot be {}", strings.size(), tensor);
  std::ranges::move(strings, tensor.data<std::string>());
}

Tensor ReadTensor(const Napi::Value& plain) {
  const auto object = plain.As<Napi::Object>();
  const std::vector<int64_t> dims = ReadList(object.Get("dims"), ReadInteger);
  Tensor tensor(TypeNamed(ReadString(object.Get("type"))), Shape(dims.begin(), dims.end()));
  (tensor.type() == DataType::kString ? CopyStrings : CopyBytes)(object.Get("data"), tensor);
  return tensor;
}

// Node-API ends the process when it cannot allocate a buffer, whereas JavaScript's constructor throws.
Napi::ArrayBuffer NewBuffer(Napi::Env env, size_t bytes) {
  constexpr size_t kCheckedFrom = size_t{32} << 20;
  if (bytes < kCheckedFrom) return Napi::ArrayBuffer::New(env, bytes);
  constexpr std::string_view kRefusal = "there is no memory to copy an output of {} to JavaScript";
  if (bytes > os::AvailableMemory()) Fail(ErrorCode::kOutOfMemory, kRefusal, ByteCount{bytes});
  try {
    const auto constructor = env.Global().Get("ArrayBuffer").As<Napi::Function>();
    return constructor.New({Napi::Value::From(env, bytes)}).As<Napi::ArrayBuffer>();
  } catch (const Napi::Error&) {
    Fail(ErrorCode::kOutOfMemory, kRefusal, ByteCount{bytes});
  }
}

Napi::Value WriteElements(Napi::Env env, const Tensor& tensor) {
  if (tensor.type() == DataType::kString) return WriteList(env, tensor.values<std::string>());
  // A copy, since a buffer that points at native memory cannot be transferred to a worker, nor exist in Electron.
  Napi::ArrayBuffer buffer = NewBuffer(env, tensor.bytes());
  std::copy_n(tensor.raw(), tensor.bytes(), static_cast<std::byte*>(buffer.Data()));
  return buffer;
}

Napi::Value WriteTensor(Napi::Env env, const Tensor& tensor) {
  auto object = Napi::Object::New(env);
  object.Set("type", std::string(TraitsOf(tensor.type()).name));
  object.Set("dims", WriteList(env, tensor.shape()));
  object.Set("data", WriteElements(env, tensor));
  return object;
}

}  // namespace

Value ReadValue(const Napi::Value& plain) {
  if (plain.IsNull()) return {};
  if (plain.IsArray()) return Value::Sequence(ReadList(plain, ReadValue));
  const auto object = plain.As<Napi::Object>();
  if (!object.Has("keys")) return ReadTensor(object);
  return Value::Map(ReadTensor(object.Get("keys")), ReadTensor(object.Get("values")));
}

Napi::Value WriteValue(Napi::Env env, const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone: break;
    case Value::Kind::kTensor: return WriteTensor(env, value.tensor());
    case Value::Kind::kSequence:
      return WriteList(env, value.items(), [env](const Value& item) { return WriteValue(env, item); });
    case Value::Kind::kMap: {
      auto object = Napi::Object::New(env);
      object.Set("keys", WriteTensor(env, value.keys()));
      object.Set("values", WriteTensor(env, value.mapped()));
      return object;
    }
  }
  return env.Null();
}

Tensor ReadBytes(const Napi::Value& array) {
  Tensor tensor(DataType::kUint8, {static_cast<int64_t>(array.As<Napi::Uint8Array>().ElementLength())});
  CopyBytes(array, tensor);
  return tensor;
}

}  // namespace ortolan::node
