#include "c/custom_operators/kernel_context.h"

#include <algorithm>

#include "c/custom_operators/operator_schema.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"

namespace ortolan::capi {

OrtKernelContext::OrtKernelContext(const OrtKernelInfo& node_info, KernelCall& node_call)
    : info(node_info),
      call(node_call),
      inputs(call.inputs().begin(), call.inputs().end()),
      outputs(call.output_count()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    input_types.push_back(inputs[i].is_tensor() ? inputs[i].type() : DataType::kUnknown);
    const DataType wanted = InputTypeOf(info.op, i);
    if (inputs[i].array && wanted != DataType::kUnknown && wanted != input_types[i]) {
      Refuse("input " + std::to_string(i) + " must be " + std::string(TraitsOf(wanted).name) + ", but is " +
             call.inputs()[i].Describe());
    }
  }
}

void OrtKernelContext::Finish() const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].held_as_bytes) call.SetOutput(i, outputs[i].ToArray());
  }
}

void KernelContext_GetInputCount(const OrtKernelContext& context, size_t& out) { out = context.inputs.size(); }
void KernelContext_GetOutputCount(const OrtKernelContext& context, size_t& out) { out = context.outputs.size(); }

// An optional input or output that the node leaves out is null.
void KernelContext_GetInput(const OrtKernelContext& context, size_t index, const OrtValue*& out) {
  out = index < context.inputs.size() && context.inputs[index].array ? &context.inputs[index] : nullptr;
}

void KernelContext_GetOutput(OrtKernelContext& context, size_t index, const int64_t* sizes, size_t rank,
                             OrtValue*& out) {
  out = nullptr;
  if (index >= context.outputs.size() || context.info.node.outputs[index].name.empty()) return;
  const std::span<const int64_t> shape = Items(sizes, rank, "the shape");
  OrtValue& output = context.outputs[index];
  if (!output.is_tensor()) {
    DataType type = context.info.outputs[index].element;
    if (type == DataType::kUnknown) type = OutputTypeOf(context.info.op, index, context.input_types);
    ByteCount(type, shape);  // It throws if either is wrong.
    output = IsPacked(type) ? AllocateTensor(type, shape) : OrtValue(context.call.AllocateOutput(index, type, shape));
  } else if (!std::ranges::equal(shape, output.shape())) {
    Refuse("output " + std::to_string(index) + " already has another shape");
  }
  out = &output;
}

// The kernel states no cost. It asks for threads, so each item is taken to be worth one.
void KernelContext_ParallelFor(const OrtKernelContext& context, void (*body)(void*, size_t), size_t count,
                               size_t /*batches*/, void* user_data) {
  constexpr double kCyclesPerItem = 1e5;
  NotNull(body, "the function");
  context.call.ParallelFor(count, kCyclesPerItem, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(user_data, i);
  });
}

void KernelContext_GetLogger(const OrtKernelContext& context, const OrtLogger*& out) {
  out = &context.info.session->logger;
}

void KernelContext_GetAllocator(const OrtKernelContext& /*context*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
  out = AllocatorFor(memory);
}

// The kernel frees it with the allocator of that memory.
void KernelContext_GetScratchBuffer(const OrtKernelContext& /*context*/, const OrtMemoryInfo& memory, size_t size,
                                    void*& out) {
  if (LocationOf(memory).on_device())
    Refuse("a custom operator runs on the CPU, and so must have its scratch memory there");
  AllocatorAlloc(DefaultAllocator(), size, out);
}

// Custom operators run on the CPU, which has no streams and no resources of a device.
void KernelContext_GetGPUComputeStream(const OrtKernelContext& /*context*/, void*& out) { out = nullptr; }
void KernelContext_GetSyncStream(const OrtKernelContext& /*context*/, OrtSyncStream*& out) { out = nullptr; }

void KernelContext_GetResource(const OrtKernelContext& /*context*/, int /*version*/, int /*id*/, void*& out) {
  out = nullptr;
}

}  // namespace ortolan::capi
