#include "c/session/run.h"

#include <exception>
#include <optional>
#include <utility>

#include "c/session/run_options.h"
#include "c/session/session.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"

namespace ortolan::capi {
namespace {

PendingRun Prepare(const OrtSession& self, const OrtRunOptions* options, Texts input_names,
                   const OrtValue* const* inputs, size_t input_count, Texts output_names, size_t output_count,
                   OrtValue** outputs) {
  Pointers(input_names, input_count, "the list of input names");
  Pointers(inputs, input_count, "the list of inputs");
  Pointers(output_names, output_count, "the list of output names");
  Items(outputs, output_count, "the list of outputs");
  PendingRun run(self.session, options);
  for (size_t i = 0; i < input_count; ++i) run.AddInput(input_names[i], *inputs[i]);
  for (size_t i = 0; i < output_count; ++i) run.AddOutput(output_names[i], outputs[i]);
  return run;
}

// A null item of `outputs` gets a new value. A tensor has already been written to, and any other value is replaced.
void Deliver(std::vector<OrtValue> results, OrtValue** outputs) {
  std::vector<std::unique_ptr<OrtValue>> made(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i] == nullptr) {
      made[i] = std::make_unique<OrtValue>(std::move(results[i]));
    } else if (!outputs[i]->is_tensor()) {
      *outputs[i] = std::move(results[i]);
    }
  }
  for (size_t i = 0; i < made.size(); ++i) {
    if (made[i]) outputs[i] = made[i].release();
  }
}

}  // namespace

PendingRun::PendingRun(const InferenceSession& session, const OrtRunOptions* options)
    : session_(session), terminate_(options != nullptr ? options->terminate : nullptr) {
  request_.inputs.resize(session.inputs().size());
}

void PendingRun::AddInput(std::string_view name, const OrtValue& value) {
  request_.inputs[session_.InputIndex(name)] = value.ToArray();
  if (value.owner) owners_of_inputs_.push_back(value.owner);
}

void PendingRun::AddOutput(std::string_view name, const OrtValue* destination, const MemoryLocation& location) {
  OutputRequest& output =
      request_.outputs.emplace_back(OutputRequest{.index = session_.OutputIndex(name), .location = location});
  const OrtValue& kept = destination != nullptr && destination->is_tensor() ? destinations_.emplace_back(*destination)
                                                                            : destinations_.emplace_back();
  if (!kept.held_as_bytes) output.destination = kept.array;
}

std::vector<OrtValue> PendingRun::Execute() {
  if (request_.outputs.empty()) Refuse("a run must ask for at least one output");
  StopToken stop(terminate_.get());
  request_.stop = &stop;
  std::vector<Array> results = session_.Run(request_);
  for (size_t i = 0; i < results.size(); ++i) {
    if (destinations_[i].held_as_bytes) destinations_[i].StoreAsBytes(results[i]);
    if (!destinations_[i].is_tensor()) destinations_[i] = OrtValue(std::move(results[i]));
  }
  return std::move(destinations_);
}

void Run(OrtSession& self, const OrtRunOptions* options, Texts input_names, const OrtValue* const* inputs,
         size_t input_count, Texts output_names, size_t output_count, OrtValue** outputs) {
  Deliver(Prepare(self, options, input_names, inputs, input_count, output_names, output_count, outputs).Execute(),
          outputs);
}

void RunAsync(OrtSession& self, const OrtRunOptions* options, Texts input_names, const OrtValue* const* inputs,
              size_t input_count, Texts output_names, size_t output_count, OrtValue** outputs,
              RunAsyncCallbackFn callback, void* user_data) {
  NotNull(callback, "the callback");
  // As in onnxruntime, even a wrong name is reported to the callback.
  std::optional<PendingRun> run;
  std::exception_ptr refusal;
  try {
    run = Prepare(self, options, input_names, inputs, input_count, output_names, output_count, outputs);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  self.background->Add([=, run = std::move(run)]() mutable {
    OrtStatus* const status = Guard([&] {
      if (refusal) std::rethrow_exception(refusal);
      Deliver(run->Execute(), outputs);
    });
    run.reset();  // Once called back, the client may release the session and expect that to be the last reference.
    callback(user_data, outputs, status == nullptr ? output_count : 0, status);
  });
}

}  // namespace ortolan::capi
