// The entries through which a custom operator reads its node.

#include "c/custom_operators/kernel.h"
#include "c/custom_operators/operator_schema.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"
#include "c/values/type_info.h"

namespace ortolan::capi {

void CopyKernelInfo(const OrtKernelInfo& info, OrtKernelInfo*& out) { out = new OrtKernelInfo(info); }
void ReleaseKernelInfo(OrtKernelInfo* info) { delete info; }

void KernelInfo_GetInputCount(const OrtKernelInfo& info, size_t& out) { out = info.node.inputs.size(); }
void KernelInfo_GetOutputCount(const OrtKernelInfo& info, size_t& out) { out = info.node.outputs.size(); }
void KernelInfo_GetNodeName(const OrtKernelInfo& info, char* out, size_t& size) { CopyOut(info.node.name, out, size); }
void KernelInfo_GetOperatorDomain(const OrtKernelInfo& info, char* out, size_t& size) {
  CopyOut(info.domain, out, size);
}
void KernelInfo_GetOperatorSinceVersion(const OrtKernelInfo& info, int& out) { out = SinceVersion(info.op); }
void KernelInfo_GetLogger(const OrtKernelInfo& info, const OrtLogger*& out) { out = &info.session->logger; }

void KernelInfo_GetOperatorType(const OrtKernelInfo& info, char* out, size_t& size) {
  CopyOut(info.op.GetName(&info.op), out, size);
}

void KernelInfo_GetInputName(const OrtKernelInfo& info, size_t index, char* out, size_t& size) {
  CopyOut(At(info.node.inputs, index, "input").name, out, size);
}

void KernelInfo_GetOutputName(const OrtKernelInfo& info, size_t index, char* out, size_t& size) {
  CopyOut(At(info.node.outputs, index, "output").name, out, size);
}

void KernelInfo_GetInputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(At(info.node.inputs, index, "input").type);
}

void KernelInfo_GetOutputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(At(info.outputs, index, "output"));
}

void KernelInfoGetConstantInput_tensor(const OrtKernelInfo& info, size_t index, int& is_constant,
                                       const OrtValue*& out) {
  is_constant = index < info.constants.size() && info.constants[index].is_tensor();
  out = is_constant != 0 ? &info.constants[index] : nullptr;
}

void KernelInfo_GetConfigEntries(const OrtKernelInfo& info, OrtKeyValuePairs*& out) {
  out = new OrtKeyValuePairs(info.session->config);
}

void KernelInfoGetAllocator(const OrtKernelInfo& /*info*/, OrtMemType /*type*/, OrtAllocator*& out) {
  out = &DefaultAllocator();
}

}  // namespace ortolan::capi
