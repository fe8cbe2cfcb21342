#include "load_job.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/os/file.h"
#include "runtime/delegate.h"
#include "session/export.h"
#include "session_ref.h"
#include "values.h"

namespace ortolan::node {
namespace {

Bytes Own(Tensor tensor) {
  auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {{owner->raw(), owner->bytes()}, owner};
}

Bytes ReadFile(const std::string& path, StopToken& stop) {
  constexpr size_t kBytesBetweenStops = size_t{16} << 20;
  const File file(path);
  Tensor bytes(DataType::kUint8, {static_cast<int64_t>(file.size())});
  for (size_t done = 0; done < bytes.bytes(); done += kBytesBetweenStops) {
    stop.ThrowIfRequested();
    file.Read(done, {bytes.raw() + done, std::min(kBytesBetweenStops, bytes.bytes() - done)});
  }
  return Own(std::move(bytes));
}

// Reads a list of [name, value].
auto ReadEntries(const Napi::Value& entries) {
  return ReadList(entries, [](const Napi::Value& entry) {
    const auto pair = entry.As<Napi::Array>();
    return std::pair(ReadString(pair.Get(0U)), pair.Get(1U));
  });
}

SessionOptions ReadOptions(const Napi::Object& request) {
  SessionOptions options;
  options.threads = static_cast<int>(ReadInteger(request.Get("threads")));
  options.optimization = static_cast<Optimization>(ReadInteger(request.Get("optimization")));
  options.precision = PrecisionNamed(ReadString(request.Get("precision")));
  for (const auto& [key, value] : ReadEntries(request.Get("config"))) options.config[key] = ReadString(value);
  for (const auto& [name, given] : ReadEntries(request.Get("providers"))) {
    options.providers.push_back(name);
    for (const auto& [key, value] : ReadEntries(given)) options.provider_options[name].emplace(key, ReadString(value));
  }
  options.fall_back = options.cpu_may_take_rest = request.Get("fallBack").ToBoolean();
  if (const Napi::Value severity = request.Get("logSeverity"); severity.IsNumber()) {
    options.log_severity = static_cast<Severity>(ReadInteger(severity));
  }
  for (const auto& [name, size] : ReadEntries(request.Get("sizes"))) options.sizes_by_name[name] = ReadInteger(size);
  return options;
}

std::optional<ExportOptions> ReadExport(const Napi::Value& given) {
  if (!given.IsObject()) return std::nullopt;
  const auto read = [&](const char* key) { return ReadString(given.As<Napi::Object>().Get(key)); };
  return ExportOptions{read("path"), read("dataFile"), read("minExternalBytes")};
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

Napi::Value WritePorts(Napi::Env env, const std::vector<Port>& ports) {
  return WriteList(env, ports, [env](const Port& port) {
    auto object = Napi::Object::New(env);
    object.Set("name", port.name);
    object.Set("type", WriteType(env, port.type));
    object.Set("hasInitial", static_cast<bool>(port.initial));
    return object;
  });
}

class LoadJob final : public Job {
 public:
  LoadJob(Host& host, const Napi::Object& request)
      : host_(host), options_(ReadOptions(request)), export_(ReadExport(request.Get("export"))) {
    if (const Napi::Value model = request.Get("model"); model.IsString()) {
      source_.path = ReadString(model);
    } else {
      source_.bytes = Own(ReadBytes(model));
    }
    if (const Napi::Value folder = request.Get("dataFolder"); folder.IsString()) {
      source_.data_folder = ReadString(folder);
    }
    source_.map_weights = request.Get("mapWeights").ToBoolean();
    for (const auto& [location, data] : ReadEntries(request.Get("externalData"))) {
      if (data.IsString()) {
        data_files_[location] = ReadString(data);
      } else {
        source_.external_data[location] = Own(ReadBytes(data));
      }
    }
  }

 private:
  void Compute(StopToken& stop) override {
    ModelSource source = std::move(source_);  // So that the copies are freed here, and not by the event loop.
    for (const auto& [location, path] : data_files_) source.external_data[location] = ReadFile(path, stop);
    try {
      session_ = std::make_shared<Session>(host_.env(), source, options_, stop);
    } catch (const ProviderError& error) {
      if (!options_.fall_back) throw;
      Logger(options_.log_severity.value_or(host_.env()->logger().threshold()))
          .Log(Severity::kWarning, "{}; the CPU runs the model instead", error.message());
      options_.providers.clear();
      session_ = std::make_shared<Session>(host_.env(), source, options_, stop);
    }
    if (export_) ExportModel(*host_.env(), source, options_, *export_, stop);
  }

  Napi::Value Result(Napi::Env env) override {
    auto loaded = Napi::Object::New(env);
    loaded.Set("inputs", WritePorts(env, session_->inputs()));
    loaded.Set("outputs", WritePorts(env, session_->outputs()));
    loaded.Set("providers", WriteList(env, session_->providers()));
    loaded.Set("session", SessionRef::Wrap(env, host_, std::move(session_)));
    return loaded;
  }

  Host& host_;
  SessionOptions options_;
  std::optional<ExportOptions> export_;
  ModelSource source_;
  std::map<std::string, std::string> data_files_;  // Paths, by the locations that the model knows them as.
  std::shared_ptr<const Session> session_;
};

}  // namespace

std::shared_ptr<Job> MakeLoadJob(Host& host, const Napi::Object& request) {
  return std::make_shared<LoadJob>(host, request);
}

Napi::Value WriteAssignments(Napi::Env env, const Session& session) {
  return WriteList(env, session.assignments(), [env](const Assignment& row) {
    auto declined = Napi::Object::New(env), object = Napi::Object::New(env);
    for (const auto& [provider, reason] : row.declined) declined.Set(std::string(provider->name()), reason);
    object.Set("node", row.node);
    object.Set("op", row.op);
    object.Set("provider", std::string(row.provider->name()));
    object.Set("region", row.region < 0 ? env.Null() : Napi::Value::From(env, row.region));
    object.Set("declined", declined);
    return object;
  });
}

}  // namespace ortolan::node
