#pragma once

// The part of cuDNN 9's interface that is used, so that a build needs no cuDNN. A test compares it with NVIDIA's
// header.

#include <cuda_runtime_api.h>

#include <cstddef>

struct cudnnContext;
struct cudnnTensorStruct;
struct cudnnFilterStruct;
struct cudnnConvolutionStruct;

namespace ortolan::cuda::dnn {

using Handle = cudnnContext*;
using Images = cudnnTensorStruct*;
using Filter = cudnnFilterStruct*;
using Window = cudnnConvolutionStruct*;

// The thousands say what kind of failure it is.
enum Status : int { kSuccess = 0, kBadParameter = 2000, kNotSupported = 3000, kDeviceAllocationFailed = 4004 };
enum Type : int { kFloat32 = 0, kFloat16 = 2, kBfloat16 = 9 };
enum Layout : int { kChannelsLast = 1 };
enum Mode : int { kCrossCorrelation = 1 };
enum Math : int { kTensorCores = 1, kPlainArithmetic = 3 };
// The others include Winograd's method and FFTs, whose errors a program could tell from the plain method's.
enum Algorithm : int { kImplicitProduct = 1 };

using GetCudartVersion = size_t();
using GetErrorString = const char*(Status status);
template <class T>
using Create = Status(T* made);
template <class T>
using Destroy = Status(T made);
using SetStream = Status(Handle handle, cudaStream_t stream);
using SetImages = Status(Images images, Type type, int rank, const int* sizes, const int* strides);
using SetFilter = Status(Filter filter, Type type, Layout layout, int rank, const int* sizes);
using SetWindow = Status(Window window, int axes, const int* pads, const int* strides, const int* dilations, Mode mode,
                         Type sums);
using SetGroups = Status(Window window, int groups);
using SetMath = Status(Window window, Math math);
using GetWorkspaceSize = Status(Handle handle, Images x, Filter weights, Window window, Images y, Algorithm algorithm,
                                size_t* bytes);
// y = alpha convolution(x, weights) + beta y
using Convolve = Status(Handle handle, const void* alpha, Images x, const void* x_data, Filter weights,
                        const void* weights_data, Window window, Algorithm algorithm, void* workspace,
                        size_t workspace_bytes, const void* beta, Images y, void* y_data);

}  // namespace ortolan::cuda::dnn
