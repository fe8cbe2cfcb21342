#pragma once

// The enumerations and structures whose layout onnxruntime's C API fixes. tests/c/abi_test.cc compares them with
// onnxruntime's own header. Every enumeration is based on int, so that it can hold any number that a caller passes.

#include <cstddef>
#include <cstdint>

namespace ortolan::capi {

// Clients see these only through pointers.
struct OrtApi;
struct OrtArenaCfg;
struct OrtCUDAProviderOptionsV2;
struct OrtCompileApi;
struct OrtCustomOpDomain;
struct OrtEnv;
struct OrtEpDevice;
struct OrtHardwareDevice;
struct OrtIoBinding;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtMapTypeInfo;
struct OrtMemoryInfo;
struct OrtModelMetadata;
struct OrtOpAttr;
struct OrtOptionalTypeInfo;
struct OrtPrepackedWeightsContainer;
struct OrtRunOptions;
struct OrtSequenceTypeInfo;
struct OrtSession;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtSyncStream;
struct OrtTensorTypeAndShapeInfo;
struct OrtThreadingOptions;
struct OrtTypeInfo;
struct OrtValue;

enum class OrtErrorCode {
  kOk = 0,
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kRuntimeException = 6,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
  kInvalidGraph = 10,
  kProviderFail = 11,
  kLoadCanceled = 12,
};

// The other numbers are ONNX's, as in DataType.
enum class ONNXTensorElementDataType { kUndefined = 0, kUint2 = 24, kInt2 = 25, kFloat8E8M0 = 26 };
enum class ONNXType { kUnknown, kTensor, kSequence, kMap, kOpaque, kSparseTensor, kOptional };
enum class OrtSparseFormat { kUndefined = 0, kCoo = 1, kCsr = 2, kBlock = 4 };
enum class OrtSparseIndicesFormat { kCoo, kCsrInner, kCsrOuter, kBlock };
enum class OrtOpAttrType { kUndefined, kInt, kInts, kFloat, kFloats, kString, kStrings, kGraph, kTensor };
enum class OrtAllocatorType { kDevice, kArena };
enum class OrtMemType { kCpuInput = -2, kCpuOutput = -1, kDefault = 0 };
enum class OrtDeviceMemoryType { kDefault = 0, kHostAccessible = 5 };
enum class OrtMemoryInfoDeviceType { kCpu, kGpu };
enum class OrtHardwareDeviceType { kCpu, kGpu };
enum class OrtExecutionProviderDevicePolicy { kPreferGpu = 3, kMaxPerformance = 4 };
enum class OrtCustomOpInputOutputCharacteristic { kRequired, kOptional, kVariadic };
enum class ExecutionMode { kSequential, kParallel };
enum class OrtLoggingLevel {};         // The numbers of Severity.
enum class GraphOptimizationLevel {};  // The numbers of Optimization.
enum class OrtLanguageProjection {};

using OrtLoggingFunction = void (*)(void* param, OrtLoggingLevel severity, const char* category, const char* id,
                                    const char* location, const char* message);
using RunAsyncCallbackFn = void (*)(void* user_data, OrtValue** outputs, size_t count, OrtStatus* status);

struct OrtApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// A client may implement one, at any version. The functions after Info are optional, and are never called here.
struct OrtAllocator {
  uint32_t version;
  void* (*Alloc)(OrtAllocator* self, size_t size);
  void (*Free)(OrtAllocator* self, void* memory);
  const OrtMemoryInfo* (*Info)(const OrtAllocator* self);
  void* (*Reserve)(OrtAllocator* self, size_t size);
  OrtStatus* (*GetStats)(const OrtAllocator* self, OrtKeyValuePairs** out);
  void* (*AllocOnStream)(OrtAllocator* self, size_t size, OrtSyncStream* stream);
  OrtStatus* (*Shrink)(OrtAllocator* self);
};

// Later versions have more fields, which only tune onnxruntime's own CUDA provider.
struct OrtCUDAProviderOptions {
  int device_id;
  int cudnn_conv_algo_search;
  size_t gpu_mem_limit;
  int arena_extend_strategy;
  int do_copy_in_default_stream;
  int has_user_compute_stream;
  void* user_compute_stream;
};

struct OrtEnvCreationOptions {
  uint32_t version;
  int32_t logging_severity_level;
  const char* log_id;
  OrtLoggingFunction custom_logging_function;
  void* custom_logging_param;
  const OrtThreadingOptions* threading_options;
  const OrtKeyValuePairs* config_entries;
};

// A client implements it. It ends after the fields of its version.
struct OrtCustomOp {
  uint32_t version;
  void* (*CreateKernel)(const OrtCustomOp* self, const OrtApi* api, const OrtKernelInfo* info);
  const char* (*GetName)(const OrtCustomOp* self);
  const char* (*GetExecutionProviderType)(const OrtCustomOp* self);
  ONNXTensorElementDataType (*GetInputType)(const OrtCustomOp* self, size_t index);
  size_t (*GetInputTypeCount)(const OrtCustomOp* self);
  ONNXTensorElementDataType (*GetOutputType)(const OrtCustomOp* self, size_t index);
  size_t (*GetOutputTypeCount)(const OrtCustomOp* self);
  void (*KernelCompute)(void* kernel, OrtKernelContext* context);
  void (*KernelDestroy)(void* kernel);
  // Version 8.
  OrtCustomOpInputOutputCharacteristic (*GetInputCharacteristic)(const OrtCustomOp* self, size_t index);
  OrtCustomOpInputOutputCharacteristic (*GetOutputCharacteristic)(const OrtCustomOp* self, size_t index);
  // Version 13.
  OrtMemType (*GetInputMemoryType)(const OrtCustomOp* self, size_t index);
  // Version 14.
  int (*GetVariadicInputMinArity)(const OrtCustomOp* self);
  int (*GetVariadicInputHomogeneity)(const OrtCustomOp* self);
  int (*GetVariadicOutputMinArity)(const OrtCustomOp* self);
  int (*GetVariadicOutputHomogeneity)(const OrtCustomOp* self);
  // Version 16.
  OrtStatus* (*CreateKernelV2)(const OrtCustomOp* self, const OrtApi* api, const OrtKernelInfo* info, void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext* context);
  // Version 17.
  OrtStatus* (*InferOutputShapeFn)(const OrtCustomOp* self, OrtShapeInferContext* context);
  int (*GetStartVersion)(const OrtCustomOp* self);
  int (*GetEndVersion)(const OrtCustomOp* self);
};

}  // namespace ortolan::capi
