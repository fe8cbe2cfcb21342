// SampleExecutionProvider: a plug-in with two pretended devices. docs/providers.md walks through it.
//
// Two variables of the environment let a program be tried against it:
//   SAMPLE_PROVIDER_TRACE=1    prints each call.
//   SAMPLE_PROVIDER_FAIL=CALL  makes open, allocate, copy, create, claim, compile or run fail. With "version", the
//                              library passes for one of the next version of the interface.

#include <ortolan/provider.h>

#include <cstdio>
#include <cstdlib>

#include "memory.h"
#include "model.h"
#include "operators.h"

struct OrtolanLibrary {
  sample::Memory memory;
};

struct OrtolanSession {
  sample::Memory& memory;
  int32_t device;
  bool host_outputs;  // The option "host_outputs".
};

struct OrtolanRegion {
  const OrtolanSession& session;
  sample::Model model;
};

namespace sample {
namespace {

bool VariableIs(const char* name, std::string_view value) {
  const char* given = std::getenv(name);
  return given != nullptr && given == value;
}

void Trace(const char* text) {
  if (VariableIs("SAMPLE_PROVIDER_TRACE", "1")) std::fprintf(stderr, "sample: %s\n", text);
}

// No exception may leave a call, so each does its work through this.
template <class Work>
OrtolanStatus Guard(const char* call, OrtolanMessage* message, Work work) noexcept {
  const auto fail = [&](OrtolanStatus status, const char* text) {
    std::snprintf(message->text, sizeof(message->text), "%s", text);
    return status;
  };
  Trace(call);
  if (VariableIs("SAMPLE_PROVIDER_FAIL", call)) return fail(ORTOLAN_FAIL, "SAMPLE_PROVIDER_FAIL is set: unset it");
  try {
    return work();
  } catch (const std::invalid_argument& error) {
    return fail(ORTOLAN_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return fail(ORTOLAN_OUT_OF_MEMORY, "the sample's device is out of memory");
  } catch (const std::exception& error) {
    return fail(ORTOLAN_FAIL, error.what());
  }
}

OrtolanStatus Open(OrtolanLibrary** library, int32_t* device_count, OrtolanMessage* message) {
  return Guard("open", message, [&] {
    *library = new OrtolanLibrary;
    *device_count = Memory::kDevices;
    return ORTOLAN_OK;
  });
}

void Close(OrtolanLibrary* library) {
  Trace(library->memory.BlockCount() == 0 ? "close" : "close, with memory still in use");
  delete library;
}

OrtolanStatus Allocate(OrtolanLibrary* library, int32_t device, size_t bytes, void** data, OrtolanMessage* message) {
  return Guard("allocate", message, [&] {
    *data = library->memory.Allocate(device, bytes);
    return ORTOLAN_OK;
  });
}

void Free(OrtolanLibrary* library, int32_t /*device*/, void* data, size_t /*bytes*/) {
  Trace("free");
  library->memory.Free(data);
}

OrtolanStatus Copy(OrtolanLibrary* library, void* to, int32_t to_device, const void* from, int32_t from_device,
                   size_t bytes, OrtolanMessage* message) {
  return Guard("copy", message, [&] {
    library->memory.Copy(to, to_device, from, from_device, bytes);
    return ORTOLAN_OK;
  });
}

OrtolanStatus Create(OrtolanLibrary* library, const OrtolanSettings* settings, OrtolanSession** session,
                     OrtolanMessage* message) {
  return Guard("create", message, [&] {
    bool host_outputs = false;
    for (size_t i = 0; i < settings->option_count; ++i) {
      const std::string_view key = settings->options[i].key, value = settings->options[i].value;
      if (key != "host_outputs") continue;
      if (value != "0" && value != "1") throw std::invalid_argument("host_outputs must be 0 or 1");
      host_outputs = value == "1";
    }
    *session = new OrtolanSession{library->memory, settings->device, host_outputs};
    return ORTOLAN_OK;
  });
}

void Destroy(OrtolanSession* session) {
  Trace("destroy");
  delete session;
}

OrtolanStatus Claim(OrtolanSession* /*session*/, const OrtolanGraph* offer, const OrtolanClaims* claims,
                    OrtolanMessage* message) {
  return Guard("claim", message, [&] {
    const Model model(*offer);
    for (size_t i = 0; i < model.nodes.size(); ++i) {
      const Node& node = model.nodes[i];
      if (FunctionOf(node.op) == nullptr) {
        claims->decline(claims->host, i, ("it has no " + node.op).c_str());
      } else if (model.types.at(node.inputs.front()) != kFloat32) {
        claims->decline(claims->host, i, "it computes only in float32");
      } else {
        claims->take(claims->host, i);
      }
    }
    return ORTOLAN_OK;
  });
}

OrtolanStatus Compile(OrtolanSession* session, const OrtolanGraph* graph, const OrtolanPlacement* placement,
                      OrtolanRegion** region, OrtolanMessage* message) {
  return Guard("compile", message, [&] {
    for (size_t output = 0; output < graph->output_count; ++output) {
      placement->output_on_host[output] = session->host_outputs ? 1 : 0;
      // Run reads all of its inputs before it writes anything.
      if (output < graph->input_count) placement->output_shares_input[output] = static_cast<int64_t>(output);
    }
    *region = new OrtolanRegion{*session, Model(*graph)};
    return ORTOLAN_OK;
  });
}

OrtolanStatus Run(OrtolanRegion* region, const OrtolanRun* run, OrtolanMessage* message) {
  return Guard("run", message, [&]() -> OrtolanStatus {
    const auto& [session, model] = *region;
    std::map<std::string, Array> values = model.constants;  // Runs may overlap, so each has its own.
    for (size_t i = 0; i < run->input_count; ++i) {
      const OrtolanTensor& input = run->inputs[i];
      Array& array = values[model.inputs[i]] = {{input.shape, input.shape + input.rank}, {}};
      array.values.resize(CountOf(array.shape));
      session.memory.Copy(array.values.data(), ORTOLAN_HOST, input.data, session.device,
                          array.values.size() * sizeof(float));
    }
    for (const Node& node : model.nodes) {
      if (run->should_stop(run->host) != 0) return ORTOLAN_STOPPED;
      values[node.outputs.front()] =
          Apply(FunctionOf(node.op), values.at(node.inputs.front()), values.at(node.inputs.back()));
    }
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      const auto& [shape, elements] = values.at(model.outputs[i]);
      void* data = nullptr;
      const OrtolanStatus status = run->output(run->host, i, shape.data(), static_cast<int32_t>(shape.size()), &data);
      if (status != ORTOLAN_OK) return status;
      session.memory.Copy(data, session.host_outputs ? ORTOLAN_HOST : session.device, elements.data(), ORTOLAN_HOST,
                          elements.size() * sizeof(float));
    }
    return ORTOLAN_OK;
  });
}

void Release(OrtolanRegion* region) {
  Trace("release");
  delete region;
}

constexpr OrtolanProvider TableOf(uint32_t version) {
  return {.size = sizeof(OrtolanProvider),
          .version = version,
          .survives_fork = 0,  // Another thread may have held the memory's lock.
          .name = "SampleExecutionProvider",
          .vendor = "Ortolan",
          .memory = "sample",
          .dlpack_device_type = 12,  // DLPack's number for experiments.
          .open = Open,
          .close = Close,
          .allocate = Allocate,
          .free = Free,
          .copy = Copy,
          .create = Create,
          .destroy = Destroy,
          .claim = Claim,
          .compile = Compile,
          .run = Run,
          .release = Release};
}

constexpr OrtolanProvider kTable = TableOf(ORTOLAN_PROVIDER_VERSION);
constexpr OrtolanProvider kTableOfNextVersion = TableOf(ORTOLAN_PROVIDER_VERSION + 1);

}  // namespace
}  // namespace sample

const OrtolanProvider* OrtolanGetProvider() {
  return sample::VariableIs("SAMPLE_PROVIDER_FAIL", "version") ? &sample::kTableOfNextVersion : &sample::kTable;
}
