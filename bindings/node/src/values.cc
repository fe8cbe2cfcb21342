#include "values.h"

#include <algorithm>
#include <utility>

#include "ortolan/error.h"
#include "ortolan/host.h"

namespace ortolan::node {
namespace {

// An unknown name gives a number that Array::Allocate refuses.
DataType TypeNamed(const std::string& name) {
  return static_cast<DataType>(std::ranges::find(kTypeTraits, name, &TypeTraits::name) - std::begin(kTypeTraits));
}

size_t BytesIn(const Array& tensor) { return tensor.size() * SizeOf(tensor.type()); }

void RequireLength(size_t given, size_t needed, const Array& tensor) {
  if (given == needed) return;
  throw Error(ErrorCode::kInvalidArgument,
              "data of length " + std::to_string(given) + " cannot be " + tensor.Describe());
}

void CopyBytes(const Napi::Value& source, Array& tensor) {
  const auto bytes = source.As<Napi::Uint8Array>();
  const std::span given(bytes.Data(), bytes.ElementLength());
  RequireLength(given.size(), BytesIn(tensor), tensor);
  if (tensor.type() == DataType::kBool) {
    std::ranges::transform(given, tensor.mutable_elements<bool>().begin(), [](uint8_t byte) { return byte != 0; });
  } else {
    std::copy_n(given.data(), given.size(), static_cast<uint8_t*>(tensor.mutable_data(tensor.type())));
  }
}

void CopyStrings(const Napi::Value& source, Array& tensor) {
  std::vector<std::string> strings = ReadList(source, ReadString);
  RequireLength(strings.size(), tensor.size(), tensor);
  std::ranges::move(strings, tensor.mutable_elements<std::string>().begin());
}

Array ReadTensor(const Napi::Value& plain) {
  const auto object = plain.As<Napi::Object>();
  Array tensor = Array::Allocate(TypeNamed(ReadString(object.Get("type"))), ReadList(object.Get("dims"), ReadInteger));
  (tensor.type() == DataType::kString ? CopyStrings : CopyBytes)(object.Get("data"), tensor);
  return tensor;
}

// Node-API ends the process when it cannot allocate a buffer, whereas JavaScript's constructor throws.
Napi::ArrayBuffer NewBuffer(Napi::Env env, size_t bytes) {
  constexpr size_t kCheckedFrom = size_t{32} << 20;
  if (bytes < kCheckedFrom) return Napi::ArrayBuffer::New(env, bytes);
  const std::string refusal =
      "there is no memory to copy an output of " + std::to_string(bytes >> 20) + " MiB to JavaScript";
  if (bytes > Host::AvailableMemory()) throw Error(ErrorCode::kOutOfMemory, refusal);
  try {
    const auto constructor = env.Global().Get("ArrayBuffer").As<Napi::Function>();
    return constructor.New({Napi::Value::From(env, bytes)}).As<Napi::ArrayBuffer>();
  } catch (const Napi::Error&) {
    throw Error(ErrorCode::kOutOfMemory, refusal);
  }
}

Napi::Value WriteElements(Napi::Env env, const Array& tensor) {
  if (tensor.type() == DataType::kString) return WriteList(env, tensor.elements<std::string>());
  // A copy, since a buffer that points at native memory cannot be transferred to a worker, nor exist in Electron.
  Napi::ArrayBuffer buffer = NewBuffer(env, BytesIn(tensor));
  std::copy_n(static_cast<const std::byte*>(tensor.data(tensor.type())), BytesIn(tensor),
              static_cast<std::byte*>(buffer.Data()));
  return buffer;
}

Napi::Value WriteTensor(Napi::Env env, const Array& tensor) {
  auto object = Napi::Object::New(env);
  object.Set("type", std::string(TraitsOf(tensor.type()).name));
  object.Set("dims", WriteList(env, tensor.dims()));
  object.Set("data", WriteElements(env, tensor));
  return object;
}

Napi::Value WriteKeyed(Napi::Env env, const Array& keys, const char* name, const Array& values) {
  auto object = Napi::Object::New(env);
  object.Set("keys", WriteTensor(env, keys));
  object.Set(name, WriteTensor(env, values));
  return object;
}

}  // namespace

Array ReadValue(const Napi::Value& plain) {
  if (plain.IsNull()) return {};
  if (plain.IsArray()) return Array::Sequence(ReadList(plain, ReadValue));
  const auto object = plain.As<Napi::Object>();
  if (!object.Has("keys")) return ReadTensor(object);
  return Array::Map(ReadTensor(object.Get("keys")), ReadTensor(object.Get("values")));
}

Napi::Value WriteValue(Napi::Env env, const Array& value) {
  switch (value.kind()) {
    case Array::Kind::kNone: break;
    case Array::Kind::kTensor: return WriteTensor(env, value);
    case Array::Kind::kSequence:
      if (const Array rows = value.table_rows()) return WriteKeyed(env, value.table_keys(), "rows", rows);
      return WriteList(env, value.parts(), [env](const Array& item) { return WriteValue(env, item); });
    case Array::Kind::kMap: return WriteKeyed(env, value.part(0), "values", value.part(1));
  }
  return env.Null();
}

Array ReadBytes(const Napi::Value& array) {
  const auto length = static_cast<int64_t>(array.As<Napi::Uint8Array>().ElementLength());
  Array tensor = Array::Allocate(DataType::kUint8, {&length, 1});
  CopyBytes(array, tensor);
  return tensor;
}

}  // namespace ortolan::node
