// Inputs and outputs that stay tied to a session from run to run.

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "c/session/run.h"
#include "c/session/session.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"

namespace ortolan::capi {

struct OrtIoBinding {
  struct Output {
    std::string name;
    OrtValue destination;     // If it is no tensor, each run gives the output new memory...
    MemoryLocation location;  // ...here.
    mutable OrtValue latest;
  };

  // Binding a name again keeps its place in the order.
  void Bind(Output output) {
    session.OutputIndex(output.name);  // It throws for a name that the model lacks.
    const auto bound = std::ranges::find(outputs, output.name, &Output::name);
    (bound != outputs.end() ? *bound : outputs.emplace_back()) = std::move(output);
  }

  InferenceSession session;
  std::map<std::string, OrtValue> inputs;
  std::vector<Output> outputs;
};

void CreateIoBinding(OrtSession& self, OrtIoBinding*& out) { out = new OrtIoBinding{self.session}; }
void ReleaseIoBinding(OrtIoBinding* binding) { delete binding; }
void ClearBoundInputs(OrtIoBinding& binding) { binding.inputs.clear(); }
void ClearBoundOutputs(OrtIoBinding& binding) { binding.outputs.clear(); }
void SynchronizeBoundInputs(OrtIoBinding& binding) { binding.session.Synchronize(); }
void SynchronizeBoundOutputs(OrtIoBinding& binding) { binding.session.Synchronize(); }

void BindInput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  binding.session.InputIndex(name);  // It throws for a name that the model lacks.
  binding.inputs[std::string(name)] = value;
}

void BindOutput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  binding.Bind({.name = std::string(name), .destination = value, .latest = value});
}

void BindOutputToDevice(OrtIoBinding& binding, Text name, const OrtMemoryInfo& memory) {
  binding.Bind({.name = std::string(name), .location = LocationOf(memory)});
}

void RunWithBinding(OrtSession& self, const OrtRunOptions* options, const OrtIoBinding& binding) {
  PendingRun run(self.session, options);
  for (const auto& [name, value] : binding.inputs) run.AddInput(name, value);
  for (const OrtIoBinding::Output& output : binding.outputs)
    run.AddOutput(output.name, &output.destination, output.location);
  for (size_t i = 0; OrtValue& result : run.Execute()) binding.outputs[i++].latest = std::move(result);
}

// The names follow one another in one block, with nothing between them.
void GetBoundOutputNames(const OrtIoBinding& binding, OrtAllocator& allocator, char*& names, size_t*& sizes,
                         size_t& count) {
  std::string joined;
  for (const OrtIoBinding::Output& output : binding.outputs) joined += output.name;
  count = binding.outputs.size();
  ClientBlocks blocks(allocator);
  names = count > 0 ? blocks.Copy(joined) : nullptr;
  sizes = blocks.Allocate<size_t>(count);
  for (size_t i = 0; i < count; ++i) sizes[i] = binding.outputs[i].name.size();
  blocks.Keep();
}

void GetBoundOutputValues(const OrtIoBinding& binding, OrtAllocator& allocator, OrtValue**& values, size_t& count) {
  std::vector<std::unique_ptr<OrtValue>> copies;
  for (const OrtIoBinding::Output& output : binding.outputs)
    copies.push_back(std::make_unique<OrtValue>(output.latest));
  count = copies.size();
  ClientBlocks blocks(allocator);
  values = blocks.Allocate<OrtValue*>(count);
  for (size_t i = 0; i < count; ++i) values[i] = copies[i].release();
  blocks.Keep();
}

}  // namespace ortolan::capi
