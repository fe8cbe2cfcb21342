// The functions that lib/engine.js calls. An instance of the module has one session, and they end together, so there is
// nothing to release and no Host.

#include <exception>
#include <memory>
#include <new>

#include "js.h"
#include "ortolan/session.h"
#include "values.h"

namespace ortolan::web {

ORTOLAN_JS_IMPORT(shouldStop) bool ShouldStop();

namespace {

// Gives {result}, or {code, message}.
int Reply(auto compute) {
  const auto failure = [](ErrorCode code, std::string_view message) {
    return Js::Object().Set("code", static_cast<int>(code)).Set("message", message).handle();
  };
  try {
    return Js::Object().Set("result", compute()).handle();
  } catch (const Error& error) {
    return failure(error.code(), error.message());
  } catch (const std::bad_alloc&) {
    return failure(ErrorCode::kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return failure(ErrorCode::kFail, error.what());
  }
}

LoadOptions ReadOptions(Js request) {
  LoadOptions options;
  options.threads = static_cast<int>(request.Get("threads").Integer());
  options.optimization = static_cast<Optimization>(request.Get("optimization").Integer());
  for (const Js entry : request.Get("config").Items()) options.config[entry.At(0).Text()] = entry.At(1).Text();
  for (const Js entry : request.Get("sizes").Items()) {
    options.sizes_by_name[entry.At(0).Text()] = entry.At(1).Integer();
  }
  options.config["ortolan.fix_initializers"] = "0";  // The model's file lasts only for the load.
  if (const Js severity = request.Get("logSeverity")) options.log_severity = static_cast<Severity>(severity.Integer());
  return options;
}

Js WriteAssignment(const NodeAssignment& row) { return Js::Object().Set("node", row.node).Set("op", row.op); }

}  // namespace

ORTOLAN_JS_EXPORT(load) int Load(int handle) {
  return Reply([request = Js(handle)] {
    auto session = std::make_unique<InferenceSession>(Environment(), request.Get("path").Text(), ReadOptions(request));
    return Js::Object()
        .Set("inputs", WritePorts(session->inputs()))
        .Set("outputs", WritePorts(session->outputs()))
        .Set("nodes", Js::List(session->assignments(), WriteAssignment))
        .Set("address", reinterpret_cast<uintptr_t>(session.release()));
  });
}

// A poll reads the clock often, which is a call to JavaScript, so only a run that can be stopped has one.
ORTOLAN_JS_EXPORT(run) int Run(int handle, const InferenceSession* session, bool stoppable) {
  return Reply([&, given = Js(handle)] {
    const auto read_fetch = [](Js index) { return OutputRequest{static_cast<size_t>(index.Integer())}; };
    StopToken stop(nullptr, {[](void* /*argument*/) { return ShouldStop(); }});
    RunRequest request{given.Get("inputs").Map(ReadValue), given.Get("fetches").Map(read_fetch)};
    if (stoppable) request.stop = &stop;
    return Js::List(session->Run(request), WriteValue);
  });
}

// The last session takes the environment with it, whose threads then return.
ORTOLAN_JS_EXPORT(close) void Close(const InferenceSession* session) { delete session; }

}  // namespace ortolan::web
