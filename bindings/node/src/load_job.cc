#include "load_job.h"

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "c/custom_operators/library.h"
#include "session_ref.h"
#include "values.h"

namespace ortolan::node {
namespace {

// Takes a path, or a Uint8Array, which it copies.
Model ReadModel(const Napi::Value& given) {
  if (given.IsString()) return {ReadString(given)};
  const auto copy = std::make_shared<Array>(ReadBytes(given));
  return {.bytes = {std::as_bytes(copy->elements<uint8_t>()), copy}};
}

// Reads a list of [name, value].
auto ReadEntries(const Napi::Value& entries) {
  return ReadList(entries, [](const Napi::Value& entry) {
    const auto pair = entry.As<Napi::Array>();
    return std::pair(ReadString(pair.Get(0U)), pair.Get(1U));
  });
}

LoadOptions ReadOptions(const Napi::Object& request) {
  LoadOptions options;
  options.threads = static_cast<int>(ReadInteger(request.Get("threads")));
  options.optimization = static_cast<Optimization>(ReadInteger(request.Get("optimization")));
  for (const auto& [key, value] : ReadEntries(request.Get("config"))) options.config[key] = ReadString(value);
  for (const auto& [name, given] : ReadEntries(request.Get("providers"))) {
    ProviderChoice& choice = options.providers.emplace_back(ProviderChoice{name});
    for (const auto& [key, value] : ReadEntries(given)) choice.options.emplace(key, ReadString(value));
  }
  for (const auto& [name, size] : ReadEntries(request.Get("sizes"))) options.sizes_by_name[name] = ReadInteger(size);
  for (const auto& [location, data] : ReadEntries(request.Get("externalData"))) {
    options.external_data[location] = ReadModel(data);
  }
  options.optimized_model_path = ReadString(request.Get("optimizedModelPath"));
  if (const Napi::Value prefix = request.Get("profilePrefix"); prefix.IsString()) {
    options.profile_prefix = ReadString(prefix);
  }
  if (const Napi::Value severity = request.Get("logSeverity"); severity.IsNumber()) {
    options.log_severity = static_cast<Severity>(ReadInteger(severity));
  }
  return options;
}

Napi::Value WriteType(Napi::Env env, const DeclaredType& type) {
  static constexpr std::array kKinds = {"undeclared", "tensor", "sparse", "sequence", "map", "optional"};
  const auto write_axis = [env](const DeclaredType::Axis& axis) {
    return axis.size ? Napi::Value::From(env, *axis.size) : Napi::Value::From(env, axis.name);
  };
  auto object = Napi::Object::New(env);
  object.Set("kind", kKinds[type.kind]);
  object.Set("element", std::string(TraitsOf(type.element).name));
  if (type.shape) object.Set("shape", WriteList(env, *type.shape, write_axis));
  if (type.inner) object.Set("inner", WriteType(env, *type.inner));
  return object;
}

Napi::Value WritePorts(Napi::Env env, const std::vector<PortInfo>& ports) {
  return WriteList(env, ports, [env](const PortInfo& port) {
    auto object = Napi::Object::New(env);
    object.Set("name", port.name);
    object.Set("type", WriteType(env, port.type));
    object.Set("hasInitial", port.has_initial);
    return object;
  });
}

class LoadJob final : public Job {
 public:
  LoadJob(Host& host, const Napi::Object& request)
      : host_(host),
        model_(ReadModel(request.Get("model"))),
        options_(ReadOptions(request)),
        operator_libraries_(ReadList(request.Get("operatorLibraries"), ReadString)) {}

 private:
  void Compute(StopToken& stop) override {
    for (const std::string& path : operator_libraries_) AddOperatorLibrary(options_, path);
    // The copies of the buffers are freed here, and not by the event loop.
    session_.emplace(host_.environment(), std::exchange(model_, {}), std::exchange(options_, {}), stop);
  }

  Napi::Value Result(Napi::Env env) override {
    auto loaded = Napi::Object::New(env);
    loaded.Set("inputs", WritePorts(env, session_->inputs()));
    loaded.Set("outputs", WritePorts(env, session_->outputs()));
    loaded.Set("providers", WriteList(env, session_->providers()));
    loaded.Set("session", SessionRef::Wrap(env, host_, *std::exchange(session_, std::nullopt)));
    return loaded;
  }

  Host& host_;
  Model model_;
  LoadOptions options_;
  std::vector<std::string> operator_libraries_;
  std::optional<InferenceSession> session_;
};

}  // namespace

std::shared_ptr<Job> MakeLoadJob(Host& host, const Napi::Object& request) {
  return std::make_shared<LoadJob>(host, request);
}

Napi::Value WriteAssignments(Napi::Env env, const InferenceSession& session) {
  return WriteList(env, session.assignments(), [env](const NodeAssignment& row) {
    auto declined = Napi::Object::New(env), object = Napi::Object::New(env);
    for (const auto& [provider, reason] : row.declined) declined.Set(provider, reason);
    object.Set("node", row.node);
    object.Set("op", row.op);
    object.Set("provider", row.provider);
    object.Set("region", row.region < 0 ? env.Null() : Napi::Value::From(env, row.region));
    object.Set("declined", declined);
    return object;
  });
}

}  // namespace ortolan::node
