#include "base/error.h"
#include "ortolan/ortolan.h"
#include "session/session.h"

namespace ortolan {
namespace {

std::shared_ptr<const Session> Open(std::shared_ptr<Env> env, const ModelSource& source, const LoadOptions& options) {
  StopToken never;
  const SessionOptions settings{options.threads, options.optimize ? Optimization::kAll : Optimization::kNone};
  return std::make_shared<Session>(std::move(env), source, settings, never);
}

std::vector<std::string> RequiredNames(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (!port.initial) names.push_back(port.name);
  }
  return names;
}

}  // namespace

Environment::Environment() : env_(Env::Acquire()) {}

Array::Array(const Value& value, bool writable) : value_(std::make_shared<Value>(value)), writable_(writable) {}

Array Array::View(DataType type, const void* elements, size_t count, const std::vector<int64_t>& shape) {
  Require(ElementCount(shape) == count, "the shape {} does not hold {} elements", shape, count);
  return Array(Tensor::Borrow(ToDataType(static_cast<int64_t>(type)), {shape.begin(), shape.end()}, elements, nullptr));
}

Array Array::Sequence(const std::vector<Array>& items) {
  std::vector<Value> values;
  values.reserve(items.size());
  for (const Array& item : items) values.push_back(*item.value_);
  return Array(Value::Sequence(std::move(values)));
}

Array Array::Map(const Array& keys, const Array& values) {
  return Array(Value::Map(keys.value_->tensor(), values.value_->tensor()));
}

Array::Kind Array::kind() const { return static_cast<Kind>(value_->kind()); }
DataType Array::type() const { return value_->tensor().type(); }
size_t Array::size() const { return value_->tensor().size(); }

std::vector<int64_t> Array::shape() const {
  const Shape& shape = value_->tensor().shape();
  return {shape.begin(), shape.end()};
}

const void* Array::data(DataType type) const {
  Require(type == this->type(), "the array is {}, not {}", *value_, type);
  return value_->tensor().raw();
}

void* Array::mutable_data(DataType type) {
  Require(writable_, "the array is read-only: it is a view, or a part of a map");
  return const_cast<void*>(data(type));
}

std::vector<Array> Array::parts() const {
  if (kind() == Kind::kMap) return {Array(value_->keys()), Array(value_->mapped())};
  std::vector<Array> parts;
  for (const Value& item : value_->items()) parts.push_back(Array(item, writable_));
  return parts;
}

InferenceSession::InferenceSession(const Environment& environment, const std::string& path, const LoadOptions& options)
    : session_(Open(environment.env_, {.path = path}, options)) {}

InferenceSession::InferenceSession(const Environment& environment, std::span<const std::byte> model,
                                   const LoadOptions& options)
    : session_(Open(environment.env_, {.bytes = {model}}, options)) {}

std::vector<std::string> InferenceSession::input_names() const { return RequiredNames(session_->inputs()); }
std::vector<std::string> InferenceSession::output_names() const { return RequiredNames(session_->outputs()); }

std::map<std::string, Array> InferenceSession::Run(const std::map<std::string, Array>& inputs,
                                                   const std::atomic<bool>* stop) const {
  std::vector<Value> values(session_->inputs().size());
  for (const auto& [name, array] : inputs) values[session_->InputIndex(name)] = *array.value_;
  StopToken token(stop, {});
  values = session_->Run(std::move(values), token);
  std::map<std::string, Array> outputs;
  for (size_t i = 0; i < values.size(); ++i) outputs.emplace(session_->outputs()[i].name, Array(values[i], true));
  return outputs;
}

}  // namespace ortolan
