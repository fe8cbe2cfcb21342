#include "session/session.h"

#include <algorithm>
#include <unordered_map>

#include "base/cpu/subnormals.h"
#include "base/error.h"
#include "providers/cpu/cpu_provider.h"
#include "runtime/arena.h"
#include "runtime/detach.h"
#include "runtime/frame.h"
#include "runtime/profiler/profiler.h"
#include "session/device_values.h"
#include "session/input_check.h"
#include "session/loader.h"
#include "tensor/cache_memory.h"

namespace ortolan {
namespace {

class PortIndex {
 public:
  PortIndex(const std::vector<Port>& ports, std::string_view kind) : ports_(ports), kind_(kind) {
    for (size_t i = 0; i < ports.size(); ++i) indices_.emplace(ports[i].name, i);
  }

  size_t Find(std::string_view name) const {
    if (const auto found = indices_.find(name); found != indices_.end()) return found->second;
    std::vector<Quoted> names;
    for (const Port& port : ports_) {
      if (!port.initial) names.push_back({port.name});
    }
    Refuse("the model has no {} {}; its {}s are {}", kind_, Quoted{name}, kind_, names);
  }

 private:
  const std::vector<Port>& ports_;
  std::string_view kind_;
  std::unordered_map<std::string_view, size_t> indices_;
};

// Lends one of the Env's arenas for the length of a run.
class ArenaLoan {
 public:
  explicit ArenaLoan(ObjectPool<Arena>& shelf) : pool_(shelf), arena_(shelf.Take()) {
    if (arena_ == nullptr) arena_ = std::make_unique<Arena>();
  }
  ArenaLoan(const ArenaLoan&) = delete;
  ArenaLoan& operator=(const ArenaLoan&) = delete;
  ~ArenaLoan() {
    arena_->Settle();
    pool_.Put(std::move(arena_));
  }

  Arena& arena() const { return *arena_; }

 private:
  ObjectPool<Arena>& pool_;
  std::unique_ptr<Arena> arena_;
};

// A cache that moved to memory with room would only be copied once more on its way out.
void HideCache(Value& input) {
  if (!input.is_tensor() || !input.tensor().dense() || !IsCache(input.tensor())) return;
  const auto cache = std::make_shared<const Tensor>(input.tensor());
  input = Tensor::Borrow(cache->type(), cache->shape(), cache->raw(), cache);
}

// Caches, and the memory that a caller has donated with an input, are of use only where they are.
bool LeavesAsItLies(const Context& context, const Tensor& output, CacheOutputs caches) {
  if (SharesCache(output)) return caches == CacheOutputs::kShared && IsCache(output);
  const Buffer& buffer = output.buffer();
  return buffer.allocator() != &context.memory() && output.Exclusive() && output.dense() &&
         output.bytes() == buffer.capacity();
}

}  // namespace

std::vector<std::string> AvailableProviders(Env& env) {
  std::vector<std::string> names;
  for (const Plugins::Available& plugin : env.plugins().List()) names.push_back(plugin.name);
  names.emplace_back(CpuProvider::kName);
  return names;
}

struct Session::State {
  State(Loaded what_was_loaded, const Graph& graph, Allocator* own_memory)
      : loaded(std::move(what_was_loaded)), memory(own_memory), program(graph, memory == nullptr) {}

  Loaded loaded;
  Allocator* memory;
  Program program;
  PortIndex input_index{loaded.signature.inputs, "input"};
  PortIndex output_index{loaded.signature.outputs, "output"};
  bool has_device = loaded.providers.HaveDevice();
  mutable ObjectPool<Frame> frames;
};

Session::Session(std::shared_ptr<Env> env, const ModelSource& source, const SessionOptions& options, StopToken& stop)
    : env_(std::move(env)) {
  Graph graph;
  state_ = std::make_unique<State>(Load(*env_, source, options, stop, graph), graph, options.memory);
}

Session::~Session() = default;

const std::vector<Port>& Session::inputs() const { return state_->loaded.signature.inputs; }
const std::vector<Port>& Session::outputs() const { return state_->loaded.signature.outputs; }
const Metadata& Session::metadata() const { return state_->loaded.signature.metadata; }
const std::vector<File::Stamp>& Session::files() const { return state_->loaded.signature.files; }
const std::vector<Assignment>& Session::assignments() const { return state_->loaded.assignments; }
size_t Session::weight_bytes() const { return state_->loaded.weight_bytes; }
size_t Session::InputIndex(std::string_view name) const { return state_->input_index.Find(name); }
size_t Session::OutputIndex(std::string_view name) const { return state_->output_index.Find(name); }

std::vector<std::string> Session::providers() const {
  std::vector<std::string> names;
  for (const auto& provider : state_->loaded.providers.all) names.emplace_back(provider->name());
  return names;
}

std::vector<Value> Session::Run(std::vector<Value> inputs, StopToken& stop, Profile* profile, CacheOutputs caches,
                                std::span<const DeviceOutput> device_outputs) const {
  CompleteInputs(this->inputs(), inputs);
  const SubnormalScope subnormals(SubnormalMode::For(state_->loaded.subnormals_as_zero));
  if (caches == CacheOutputs::kDense) std::ranges::for_each(inputs, HideCache);
  // The frame and the outputs may hold blocks of the arena when an exception passes, so they must go before it.
  const ArenaLoan loan(env_->arenas());
  Allocator& memory = profile != nullptr && profile->wants_blocks ? WatchArena(*profile, loan.arena()) : loan.arena();
  const Context context(&env_->pool(), state_->loaded.threads, &stop, state_->memory ? *state_->memory : memory);
  if (state_->has_device) {
    for (const Delegate* delegate : state_->loaded.providers.delegates) delegate->Synchronize(/*all=*/false);
    AppendTargets(state_->loaded.direct_outputs, device_outputs, inputs);
  } else {
    BringInputsToHost(inputs);
  }
  std::unique_ptr<Frame> frame = state_->frames.Take();
  if (frame == nullptr) frame = std::make_unique<Frame>(state_->program);
  std::vector<Value> outputs(this->outputs().size());
  frame->Run(context, profile, inputs, {}, outputs);
  state_->frames.Put(std::move(frame));
  size_t heap_bytes = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& output = outputs[i];
    if (output.is_tensor() && output.tensor().device() != nullptr) {
      output = Deliver(output.tensor(), i < device_outputs.size() ? device_outputs[i] : DeviceOutput());
    } else if (state_->memory == nullptr &&
               (!output.is_tensor() || !LeavesAsItLies(context, output.tensor(), caches))) {
      Detach(context, output);
    }
    if (output.is_tensor() && output.tensor().device() == nullptr) heap_bytes += output.tensor().buffer().capacity();
  }
  KeepFreedMemory(heap_bytes);
  return outputs;
}

void Session::Synchronize() const {
  for (const Delegate* delegate : state_->loaded.providers.delegates) delegate->Synchronize(/*all=*/true);
}

std::string DescribeGraph(Env& env, const ModelSource& source, const SessionOptions& options, StopToken& stop) {
  Graph graph;
  const Loaded loaded = Load(env, source, options, stop, graph);
  return Format("{}", graph);
}

}  // namespace ortolan
