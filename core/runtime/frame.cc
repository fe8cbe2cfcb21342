#include "runtime/frame.h"

#include <algorithm>

#include "base/cpu/prefetch.h"
#include "base/error.h"
#include "ops/common/invoker.h"
#include "ops/common/tensors.h"
#include "runtime/profiler/profiler.h"

namespace ortolan {

// A subgraph of the running step, with a frame of its own.
class Frame::BodyFrame final : public Subgraph {
 public:
  BodyFrame(const Program& program, std::span<const Call::Input> captures) : frame_(program), captures_(captures) {}

  void Enter(const Context& context, Profile* profile) {
    context_ = &context;
    profile_ = profile;
  }

  size_t InputCount() const override { return frame_.program_.inputs.size() - captures_.size(); }
  size_t OutputCount() const override { return frame_.program_.outputs.size(); }
  const ValueInfo& InputInfo(size_t input) const override { return frame_.program_.input_infos.at(input); }
  const ValueInfo& OutputInfo(size_t output) const override { return frame_.program_.output_infos.at(output); }

  void Run(std::span<Value> inputs, std::span<Value> outputs) override {
    Require(inputs.size() == InputCount() && outputs.size() == OutputCount(),
            "its subgraph must have {} inputs and {} outputs, but has {} and {}", inputs.size(), outputs.size(),
            InputCount(), OutputCount());
    // A node that needs dense input would copy a view on every iteration. So on the second iteration, the captures and
    // the inputs are made dense once and for all.
    if (++trips_ == 2) {
      for (const Call::Input& capture : captures_) MakeDense(*capture.value);
      for (Value& input : inputs) MakeDense(input);
    }
    frame_.Run(*context_, profile_, inputs, captures_, outputs);
  }

  void ForgetTrips() { trips_ = 0; }

 private:
  void MakeDense(Value& value) const {
    if (value.is_tensor() && !value.tensor().dense()) value = Dense(*context_, value.tensor());
  }

  Frame frame_;
  std::span<const Call::Input> captures_;
  int64_t trips_ = 0;  // In this run of the step.
  const Context* context_ = nullptr;
  Profile* profile_ = nullptr;
};

// A step, bound to the slots of one frame. A large model's weights evict everything else from the caches. So a stage
// holds what a run reads inline, and stages are contiguous, which lets the next one be prefetched.
class Frame::Stage final : public Call::Site {
 public:
  Stage(const Program::Step& step, std::vector<Value>& slots)
      : step_(step),
        invoker_(step.record->traits, *step.operation, step.promised),
        own_inputs_(step.inputs.size() - step.captures),
        bodies_(step.bodies.size()) {
    const auto value_in = [&](int32_t slot) { return slot == Program::kNoSlot ? nullptr : &slots[slot]; };
    for (const auto [slot, dies] : step.inputs) inputs_.push_back({value_in(slot), dies});
    for (const auto [slot, escapes] : step.outputs) {
      outputs_.push_back({value_in(slot)});
      escapes_.push_back(escapes);
    }
    for (const int32_t slot : step.released) released_.push_back(&slots[slot]);
  }

  void Run(const Context& context, Profile* profile) {
    context_ = &context;
    profile_ = profile;
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].memory = escapes_[i] ? &Heap() : &context.memory();
    for (const std::unique_ptr<BodyFrame>& body : bodies_) {
      if (body != nullptr) body->ForgetTrips();
    }
    try {
      if (!invoker_.Invoke(context, OwnInputs(), outputs_, *this)) RunFallback();
    } catch (...) {
      RethrowWithContext(step_.label);
    }
  }

  void RunProfiled(const Context& context, Profile& profile) {
    RecordStep(profile, step_, context, OwnInputs(), outputs_, [&](const Context& noting) { Run(noting, &profile); });
  }

  void Release() {
    for (Value* value : released_) value->Clear();
  }

  // Prefetches what a run reads outside the stage itself.
  void PrefetchOperands() const {
    invoker_.Prefetch();
    for (const Call::Input& input : inputs_) Prefetch(input.value, input.value != nullptr ? 1 : 0);
  }

  std::string_view InputName(size_t input) const override {
    return input < step_.input_names.size() ? std::string_view(step_.input_names[input]) : "";
  }

  Subgraph& Body(std::string_view attribute) override {
    const auto found = std::ranges::find_if(step_.bodies, [&](const auto& body) { return body.first == attribute; });
    Require(found != step_.bodies.end(), "the attribute {} is missing, or is no graph", Quoted{attribute});
    std::unique_ptr<BodyFrame>& body = bodies_[found - step_.bodies.begin()];
    if (body == nullptr) body = std::make_unique<BodyFrame>(*found->second, std::span(inputs_).last(step_.captures));
    body->Enter(*context_, profile_);
    return *body;
  }

 private:
  std::span<const Call::Input> OwnInputs() const { return {inputs_.data(), own_inputs_}; }

  void RunFallback() {
    Require(step_.fallback != nullptr, "its inputs do not fit together");
    if (fallback_ == nullptr) fallback_ = std::make_unique<Frame>(*step_.fallback);
    fallback_->Run(*context_, profile_, {}, inputs_, {outputs_[0].value, 1});
  }

  const Program::Step& step_;
  Invoker invoker_;
  size_t own_inputs_;
  SmallVector<Call::Input, 4> inputs_;
  SmallVector<Call::Output, 1> outputs_;
  SmallVector<bool, 8> escapes_;
  SmallVector<Value*, 4> released_;
  std::vector<std::unique_ptr<BodyFrame>> bodies_;
  std::unique_ptr<Frame> fallback_;
  const Context* context_ = nullptr;
  Profile* profile_ = nullptr;
};

Frame::Frame(const Program& program) : program_(program), slots_(program.slots) {
  for (const auto& [slot, tensor] : program.constants) slots_[slot] = tensor;
  stages_.reserve(program.steps.size());
  for (const Program::Step& step : program.steps) stages_.emplace_back(step, slots_);
}

Frame::~Frame() = default;

void Frame::Run(const Context& context, Profile* profile, std::span<Value> inputs,
                std::span<const Call::Input> captures, std::span<Value> outputs) {
  context.CheckStop();
  for (size_t i = 0; i < program_.inputs.size(); ++i) {
    const int32_t slot = program_.inputs[i];
    if (i < inputs.size()) {
      if (slot != Program::kNoSlot) slots_[slot] = std::move(inputs[i]);
      inputs[i].Clear();
    } else if (slot != Program::kNoSlot) {
      slots_[slot] = *captures[i - inputs.size()].value;
    }
  }
  constexpr size_t kFewestStagesOfLargeModel = 64;
  const size_t prefetch_end = stages_.size() < kFewestStagesOfLargeModel ? 0 : stages_.size() - 2;
  for (size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (index < prefetch_end) {
      Prefetch(&stages_[index + 1], 2);
      stage.PrefetchOperands();
      stages_[index + 1].PrefetchOperands();
    }
    // The original serves where it can, because a provider may have passed a class that is derived from Context.
    const Context share = context.FairShare();
    const Context& for_step = share.threads() == context.threads() ? context : share;
    if (profile == nullptr) {
      stage.Run(for_step, nullptr);
    } else {
      stage.RunProfiled(for_step, *profile);
    }
    stage.Release();
    context.CheckStop();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto [slot, dies] = program_.outputs[i];
    if (dies) {
      outputs[i] = std::move(slots_[slot]);
      slots_[slot].Clear();
    } else if (slot != Program::kNoSlot) {
      outputs[i] = slots_[slot];
    }
  }
}

}  // namespace ortolan
