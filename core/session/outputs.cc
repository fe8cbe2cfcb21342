#include "session/outputs.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "ops/common/tensors.h"
#include "runtime/detach.h"
#include "tensor/array_access.h"
#include "tensor/cache_memory.h"

namespace ortolan {
namespace {

uintptr_t FirstByte(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.buffer().data()); }
uintptr_t EndByte(const Tensor& tensor) { return FirstByte(tensor) + tensor.buffer().capacity(); }

bool SameElements(const Tensor& a, const Tensor& b) {
  return a.raw() == b.raw() && SamePlace(a.device(), b.device()) && a.type() == b.type() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

const Tensor* DestinationOf(const OutputRequest& request) {
  const Value& destination = ValueOf(request.destination);
  return destination.is_tensor() ? &destination.tensor() : nullptr;
}

// The inputs on the host that overlap no other input, by rising address.
std::vector<Value*> LoneInputs(std::span<Value> inputs) {
  std::vector<Value*> sorted, lone;
  for (Value& input : inputs) {
    if (input.is_tensor() && input.tensor().device() == nullptr && input.tensor().size() > 0) sorted.push_back(&input);
  }
  std::ranges::sort(sorted, {}, [](const Value* input) { return FirstByte(input->tensor()); });
  uintptr_t covered = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    const Tensor& tensor = sorted[i]->tensor();
    const bool meets_next = i + 1 < sorted.size() && FirstByte(sorted[i + 1]->tensor()) < EndByte(tensor);
    if (FirstByte(tensor) >= covered && !meets_next) lone.push_back(sorted[i]);
    covered = std::max(covered, EndByte(tensor));
  }
  return lone;
}

// In new memory on a device, or on the heap if that is null.
Tensor CopyOn(const Context& context, const Tensor& tensor, const Device* device) {
  const Tensor copy =
      device != nullptr ? device->Allocate(tensor.type(), tensor.shape()) : Tensor(tensor.type(), tensor.shape());
  CopyAnywhere(context, tensor, copy);
  return copy;
}

Tensor CopyInOrder(const Context& context, const Tensor& tensor, std::span<const int64_t> order) {
  const Tensor copy(tensor.type(), tensor.shape(), order, Heap());
  Copy(context, tensor, copy);
  return copy;
}

}  // namespace

bool Overlap(const Tensor& a, const Tensor& b) {
  return SamePlace(a.device(), b.device()) && FirstByte(a) < EndByte(b) && FirstByte(b) < EndByte(a);
}

void CopyAnywhere(const Context& context, const Tensor& from, const Tensor& to) {
  if (to.device() != nullptr || (from.device() != nullptr && to.dense())) return Transfer(Dense(context, from), to);
  Copy(context, MovedTo(context, from, nullptr), to);
}

Outputs::Outputs(Env& env, std::span<const Port> ports, std::span<const OutputRequest> requests, bool shares_caches)
    : env_(env), ports_(ports), requests_(requests), shares_caches_(shares_caches) {
  for (const OutputRequest& request : requests) {
    Require(request.index < ports.size(), "there is no output {}: the model has {}", request.index, ports.size());
    if (!request.destination) continue;
    const Tensor* destination = DestinationOf(request);
    bool writable = destination != nullptr && request.destination.writable();
    for (int64_t axis = 0; writable && destination->size() > 0 && axis < destination->rank(); ++axis) {
      writable = destination->stride(axis) != 0 || destination->dim(axis) == 1;
    }
    Require(writable, "output {} cannot be bound to memory that is read-only or broadcast",
            Quoted{ports[request.index].name});
    ++destinations_;
  }
}

void Outputs::DonateInputs(std::span<Value> inputs) {
  if (destinations_ == 0) return;
  const std::vector<Value*> lone = LoneInputs(inputs);
  donors_.reserve(destinations_);
  for (const OutputRequest& request : requests_) {
    const Tensor* memory = DestinationOf(request);
    if (memory == nullptr || memory->type() == DataType::kString || !memory->DenseOrder()) continue;
    const auto found = std::ranges::lower_bound(lone, FirstByte(*memory), {},
                                                [](const Value* input) { return FirstByte(input->tensor()); });
    if (found == lone.end() || !SameElements((*found)->tensor(), *memory)) continue;
    const Tensor donated(memory->type(), {memory->size()}, donors_.emplace_back(memory->raw()));
    **found = donated.Strided(memory->shape(), memory->strides());
  }
}

Tensor Outputs::DirectDestination(const DirectOutput& direct, std::span<const Value> inputs) const {
  const auto request = std::ranges::find(requests_, direct.output, &OutputRequest::index);
  const Tensor* destination = request != requests_.end() ? DestinationOf(*request) : nullptr;
  if (destination == nullptr || !SamePlace(destination->device(), direct.device)) return {};
  for (int64_t input = 0; input < std::ssize(inputs); ++input) {
    if (!inputs[input].is_tensor() || !Overlap(inputs[input].tensor(), *destination)) continue;
    if (input != direct.shared_input || !SameElements(inputs[input].tensor(), *destination)) return {};
  }
  for (const OutputRequest& other : requests_) {
    if (&other != &*request && other.destination && Overlap(*DestinationOf(other), *destination)) return {};
  }
  return *destination;
}

// Leaves no reference in `results`, since only a tensor that nothing else refers to can leave without a copy.
std::vector<Array> Outputs::Select(std::span<Value> results) const {
  std::vector<Array> arrays;
  arrays.reserve(requests_.empty() ? results.size() : requests_.size());
  if (requests_.empty()) {
    for (Value& result : results) arrays.emplace_back(std::move(result), true);
    return arrays;
  }
  SmallVector<size_t> uses(results.size(), 0);
  for (const OutputRequest& request : requests_) ++uses[request.index];
  for (size_t i = 0; i < results.size(); ++i) {
    if (uses[i] == 0) results[i].Clear();
  }
  for (const OutputRequest& request : requests_) {
    Value& result = results[request.index];
    --uses[request.index] == 0 ? arrays.emplace_back(std::move(result), true) : arrays.emplace_back(result, true);
  }
  return arrays;
}

std::vector<Array> Outputs::Deliver(const Context& context, std::span<Value> results) const {
  std::vector<Array> arrays = Select(results);
  size_t heap_bytes = 0;
  for (size_t i = 0; i < arrays.size(); ++i) {
    Value& result = ValueOf(arrays[i]);
    if (requests_.empty()) {
      KeepOnHost(context, {}, /*any_layout=*/false, result);
    } else if (const OutputRequest& request = requests_[i]; request.destination) {
      Stage(context, request, result);
    } else if (request.location.on_device()) {
      MoveToDevice(context, request.location, result);
    } else {
      KeepOnHost(context, request.axis_order, request.any_layout, result);
    }
    const Tensor* tensor = result.is_tensor() ? &result.tensor() : nullptr;
    if (shares_caches_ && tensor != nullptr && SharesCache(*tensor)) ArrayAccess::SetWritable(arrays[i], false);
    if (tensor != nullptr && tensor->device() == nullptr) heap_bytes += tensor->buffer().capacity();
  }
  // Destinations are written last, when no request can be refused any more.
  for (size_t i = 0; destinations_ > 0 && i < arrays.size(); ++i) {
    const Tensor* destination = DestinationOf(requests_[i]);
    if (destination == nullptr) continue;
    const Tensor& result = ValueOf(arrays[i]).tensor();
    if (!SameElements(result, *destination)) CopyAnywhere(context, result, *destination);
    arrays[i] = requests_[i].destination;
  }
  KeepFreedMemory(heap_bytes);
  return arrays;
}

// Checks that the result fits its destination. If it may lie in another destination, it is first copied out of there.
void Outputs::Stage(const Context& context, const OutputRequest& request, Value& result) const {
  const Tensor& destination = *DestinationOf(request);
  Require(result.is_tensor() && result.tensor().type() == destination.type() &&
              result.tensor().shape() == destination.shape(),
          "output {} is {}, but is bound to {}", Quoted{ports_[request.index].name}, result, destination);
  const Tensor& tensor = result.tensor();
  if (SameElements(tensor, destination)) return;
  const void* allocator = tensor.buffer().allocator();
  const bool donated = !std::less<const void*>()(allocator, donors_.data()) &&
                       std::less<const void*>()(allocator, donors_.data() + donors_.size());
  const bool in_arena = allocator == &context.memory() && allocator != &Heap();
  if (!in_arena && (donated || !tensor.Exclusive())) result = CopyOn(context, tensor, tensor.device());
}

void Outputs::MoveToDevice(const Context& context, const MemoryLocation& location, Value& result) const {
  if (!result.is_tensor()) {
    Fail(ErrorCode::kNotImplemented, "only a tensor can lie on the device {}, and not {}", Quoted{location.memory},
         result);
  }
  const Tensor& tensor = result.tensor();
  const Device* now = tensor.device();
  if (now == nullptr || now->memory() != location.memory || now->id() != location.device_id) {
    result = CopyOn(context, tensor, env_.plugins().FindDevice(location.memory, location.device_id).get());
  } else if (!tensor.Exclusive()) {
    result = CopyOn(context, tensor, now);
  }
}

void Outputs::KeepOnHost(const Context& context, std::span<const int64_t> axis_order, bool any_layout,
                         Value& result) const {
  if (!result.is_tensor()) return Detach(context, result);
  if (result.tensor().device() != nullptr) result = CopyOn(context, result.tensor(), nullptr);
  const Tensor& tensor = result.tensor();
  const bool on_heap = tensor.buffer().allocator() == &Heap();
  if (any_layout) {
    if (on_heap && std::ranges::all_of(tensor.strides(), [](int64_t stride) { return stride >= 0; })) return;
    const std::optional<Shape> order = tensor.DenseOrder();
    result = order ? CopyInOrder(context, tensor, *order) : CopyOn(context, tensor, nullptr);
  } else if (!axis_order.empty()) {
    const bool in_order = tensor.Permuted(axis_order).dense();
    // A small slice should not keep a large buffer alive.
    if (in_order && on_heap && tensor.Exclusive() && tensor.bytes() >= tensor.buffer().capacity() / 2) return;
    result = CopyInOrder(context, tensor, NormalizeAxes(axis_order, tensor.rank()));
  } else if (on_heap || !IsCache(tensor) || !(SharesCache(tensor) ? shares_caches_ : tensor.Exclusive())) {
    // A key-value cache is left where it is, since only there can a later run extend it.
    Detach(context, result);
  }
}

}  // namespace ortolan
