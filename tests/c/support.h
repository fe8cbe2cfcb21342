#pragma once

// The tests run in a folder that c_models.py has filled. All of them also pass on the real onnxruntime, except those of
// the suite "ortolan".

#include <doctest/doctest.h>
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <string>
#include <vector>

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;
using Strings = std::vector<std::string>;

struct Client {
  Ort::Session Load(const std::string& name) const { return {env, (name + ".onnx").c_str(), options}; }

  // Borrows the elements.
  template <class T>
  Ort::Value Tensor(std::vector<T>& elements, const Ints& shape) const {
    return Ort::Value::CreateTensor(cpu, elements.data(), elements.size(), shape.data(), shape.size());
  }

  Ort::Value StringTensor(const std::vector<const char*>& texts) {
    const int64_t size = texts.size();
    Ort::Value tensor = Ort::Value::CreateTensor(allocator, &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    tensor.FillStringTensor(texts.data(), texts.size());
    return tensor;
  }

  const OrtApi& api = Ort::GetApi();
  Ort::Env env{ORT_LOGGING_LEVEL_FATAL, "test"};
  Ort::SessionOptions options;
  Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::AllocatorWithDefaultOptions allocator;
  Floats x = {1, 2, 3, 4};
};

// Gives the output y for the input x.
inline Ort::Value Apply(Ort::Session& session, const Ort::Value& x,
                        const Ort::RunOptions& options = Ort::RunOptions()) {
  const char *input = "x", *output = "y";
  return std::move(session.Run(options, &input, &x, 1, &output, 1)[0]);
}

template <class T, class Value>
std::vector<T> Elements(const Value& tensor) {
  const T* const first = tensor.template GetTensorData<T>();
  return {first, first + tensor.GetTensorTypeAndShapeInfo().GetElementCount()};
}

inline Strings StringsOf(const Ort::Value& tensor) {
  Strings strings;
  for (size_t i = 0; i < tensor.GetTensorTypeAndShapeInfo().GetElementCount(); ++i) {
    strings.push_back(tensor.GetStringTensorElement(i));
  }
  return strings;
}

inline OrtErrorCode CodeOf(OrtStatus* status) {
  return status != nullptr ? Ort::Status(status).GetErrorCode() : ORT_OK;
}

// What `action` throws. Its code is ORT_OK if that is nothing.
template <class Action>
Ort::Exception FailureOf(const Action& action) {
  try {
    action();
    return {"", ORT_OK};
  } catch (const Ort::Exception& failure) {
    return failure;
  }
}

#define CODE_OF(...) FailureOf([&] { __VA_ARGS__; }).GetOrtErrorCode()
#define MESSAGE_OF(...) doctest::String(FailureOf([&] { __VA_ARGS__; }).what())
