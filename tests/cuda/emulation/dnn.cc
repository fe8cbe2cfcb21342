// The calls of cuDNN that the provider makes, with the checks that its manual lists.

#include <algorithm>
#include <vector>

#include "elements.h"
#include "machine.h"
#include "providers/cuda/runtime/dnn_interface.h"

using namespace ortolan::cuda::dnn;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  cudaDataType type;
  std::vector<int> sizes, strides;

  long long Count() const {
    long long count = 1;
    for (const int size : sizes) count *= size;
    return count;
  }

  std::vector<int> Coordinates(long long number) const {
    std::vector<int> coordinates(sizes.size());
    for (size_t axis = sizes.size(); axis-- > 0; number /= sizes[axis]) coordinates[axis] = number % sizes[axis];
    return coordinates;
  }

  // Or -1 outside it.
  long long Place(const std::vector<int>& coordinates) const {
    long long place = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (coordinates[axis] < 0 || coordinates[axis] >= sizes[axis]) return -1;
      place += static_cast<long long>(coordinates[axis]) * strides[axis];
    }
    return place;
  }

  bool LiesOnDevice(const void* data) const {
    return emulation::OnCurrentDevice(data, Count() * emulation::SizeOf(type));
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::vector<int> pads, strides, dilations;
  int groups = 1;
  Math math = kTensorCores;
};

namespace {

constexpr size_t kWorkspaceBytes = 100;

template <class T>
Status MakeObject(T** made) {
  if (emulation::Sabotaged("cudnnCreate")) return kDeviceAllocationFailed;
  *made = new T;
  emulation::Count("cuDNN objects");
  return kSuccess;
}

template <class T>
Status DeleteObject(T* made) {
  delete made;
  emulation::Count("cuDNN objects", -1);
  return kSuccess;
}

bool Agree(Images x, Filter weights, Window window, Images y) {
  bool agree = x->type == weights->type && x->type == y->type && x->sizes.size() == window->pads.size() + 2 &&
               x->sizes[0] == y->sizes[0] && x->sizes[1] == weights->sizes[1] * window->groups &&
               y->sizes[1] == weights->sizes[0];
  for (size_t axis = 0; agree && axis < window->pads.size(); ++axis) {
    const int reach = (weights->sizes[axis + 2] - 1) * window->dilations[axis] + 1;
    agree = y->sizes[axis + 2] == 1 + (x->sizes[axis + 2] + 2 * window->pads[axis] - reach) / window->strides[axis];
  }
  return agree;
}

float OutputAt(const std::vector<int>& output, const cudnnTensorStruct& x, const void* x_data,
               const cudnnTensorStruct& weights, const void* weights_data, const cudnnConvolutionStruct& window) {
  const long long terms = weights.Count() / weights.sizes[0];
  float sum = 0;
  for (long long term = 0; term < terms; ++term) {
    const std::vector<int> tap = weights.Coordinates(output[1] * terms + term);
    std::vector<int> input = output;
    input[1] = output[1] / (weights.sizes[0] / window.groups) * weights.sizes[1] + tap[1];
    for (size_t axis = 0; axis < window.pads.size(); ++axis) {
      input[axis + 2] =
          output[axis + 2] * window.strides[axis] - window.pads[axis] + tap[axis + 2] * window.dilations[axis];
    }
    if (const long long place = x.Place(input); place >= 0) {
      sum += emulation::ReadElement(x.type, x_data, place) *
             emulation::ReadElement(x.type, weights_data, weights.Place(tap));
    }
  }
  return sum;
}

}  // namespace

extern "C" {

GetCudartVersion cudnnGetCudartVersion;
GetErrorString cudnnGetErrorString;
SetStream cudnnSetStream;
SetImages cudnnSetTensorNdDescriptor;
SetFilter cudnnSetFilterNdDescriptor;
SetWindow cudnnSetConvolutionNdDescriptor;
SetGroups cudnnSetConvolutionGroupCount;
SetMath cudnnSetConvolutionMathType;
GetWorkspaceSize cudnnGetConvolutionForwardWorkspaceSize;
Convolve cudnnConvolutionForward;

size_t cudnnGetCudartVersion() { return emulation::Setting("EMULATED_CUDNN_RUNTIME", CUDART_VERSION); }
const char* cudnnGetErrorString(Status /*status*/) { return "an emulated error"; }

Status cudnnCreate(Handle* made) { return MakeObject(made); }
Status cudnnCreateTensorDescriptor(Images* made) { return MakeObject(made); }
Status cudnnCreateFilterDescriptor(Filter* made) { return MakeObject(made); }
Status cudnnCreateConvolutionDescriptor(Window* made) { return MakeObject(made); }
Status cudnnDestroy(Handle made) { return DeleteObject(made); }
Status cudnnDestroyTensorDescriptor(Images made) { return DeleteObject(made); }
Status cudnnDestroyFilterDescriptor(Filter made) { return DeleteObject(made); }
Status cudnnDestroyConvolutionDescriptor(Window made) { return DeleteObject(made); }

Status cudnnSetStream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return kSuccess;
}

Status cudnnSetTensorNdDescriptor(Images images, Type type, int rank, const int* sizes, const int* strides) {
  if (rank < 4 || *std::min_element(sizes, sizes + rank) <= 0) return kBadParameter;
  const cudaDataType element = type == kFloat16 ? CUDA_R_16F : type == kBfloat16 ? CUDA_R_16BF : CUDA_R_32F;
  *images = {element, {sizes, sizes + rank}, {strides, strides + rank}};
  return kSuccess;
}

Status cudnnSetFilterNdDescriptor(Filter filter, Type type, Layout /*layout*/, int rank, const int* sizes) {
  std::vector<int> strides(rank, 1);
  int step = sizes[1];
  for (int axis = rank - 1; axis >= 2; step *= sizes[axis--]) strides[axis] = step;
  strides[0] = step;
  return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides.data());
}

Status cudnnSetConvolutionNdDescriptor(Window window, int axes, const int* pads, const int* strides,
                                       const int* dilations, Mode /*mode*/, Type /*sums*/) {
  if (*std::min_element(pads, pads + axes) < 0) return kBadParameter;
  *window = {{pads, pads + axes}, {strides, strides + axes}, {dilations, dilations + axes}};
  return kSuccess;
}

Status cudnnSetConvolutionGroupCount(Window window, int groups) {
  window->groups = groups;
  return kSuccess;
}

Status cudnnSetConvolutionMathType(Window window, Math math) {
  window->math = math;
  return kSuccess;
}

Status cudnnGetConvolutionForwardWorkspaceSize(Handle /*handle*/, Images x, Filter weights, Window window, Images y,
                                               Algorithm /*algorithm*/, size_t* bytes) {
  if (!Agree(x, weights, window, y)) emulation::Abort("the sizes of a convolution do not agree");
  *bytes = kWorkspaceBytes;
  return emulation::Sabotaged("cudnnGetConvolutionForwardWorkspaceSize") ? kNotSupported : kSuccess;
}

Status cudnnConvolutionForward(Handle handle, const void* alpha, Images x, const void* x_data, Filter weights,
                               const void* weights_data, Window window, Algorithm /*algorithm*/, void* workspace,
                               size_t workspace_bytes, const void* beta, Images y, void* y_data) {
  if (emulation::Sabotaged("cudnnConvolutionForward")) return kNotSupported;
  if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0) {
    emulation::Abort("scaled convolutions are not emulated");
  }
  if (!x->LiesOnDevice(x_data) || !weights->LiesOnDevice(weights_data) || !y->LiesOnDevice(y_data) ||
      workspace_bytes < kWorkspaceBytes || !emulation::OnCurrentDevice(workspace, workspace_bytes)) {
    emulation::Abort("an array of a convolution is not on the device");
  }
  if (x->type == CUDA_R_32F && window->math != kPlainArithmetic) emulation::Count("TF32 products");
  const auto work = [=, x = *x, weights = *weights, window = *window, y = *y] {
    for (long long number = 0; number < y.Count(); ++number) {
      const std::vector<int> output = y.Coordinates(number);
      emulation::WriteElement(y.type, y_data, y.Place(output),
                              OutputAt(output, x, x_data, weights, weights_data, window));
    }
  };
  return emulation::Enqueue(handle->stream, work) == cudaSuccess ? kSuccess : kBadParameter;
}

}  // extern "C"
