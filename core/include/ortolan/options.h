#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ortolan/array.h"
#include "ortolan/custom.h"
#include "ortolan/log.h"
#include "ortolan/model.h"

namespace ortolan {

// Each level includes those before it. The numbers are onnxruntime's.
enum class Optimization : uint8_t {
  kNone = 0,      // Each node runs as it stands, once brought to the newest opset.
  kBasic = 1,     // Constants are folded and forms made canonical.
  kExtended = 2,  // Operators are fused.
  kLayout = 3,    // Providers pack weights and choose layouts.
  kAll = 99,
};

struct ProviderChoice {
  std::string name;  // As in "CUDAExecutionProvider".
  std::map<std::string, std::string> options;
  std::shared_ptr<const CustomProvider> implementation;  // Only for one that the calling program implements.
};

struct LoadOptions {
  int threads = 0;       // For one run. 0 gives the physical cores that the process may use.
  bool optimize = true;  // If not, the level below counts as kNone.
  Optimization optimization = Optimization::kAll;

  // Config entries, under onnxruntime's keys. Those that mean nothing here are ignored.
  std::map<std::string, std::string, std::less<>> config;

  // In order of preference. The CPU comes last unless it is named.
  std::vector<ProviderChoice> providers;
  // Whether a provider that is unavailable, or that fails during the load, is a warning. If not, it is a ProviderError.
  bool fall_back = true;
  // Allows RunRequest::fall_back. The model's bytes, its external data and the initializers below must then stay valid
  // for as long as the session. Otherwise they are read only during the load.
  bool reloadable = false;

  // Sizes for free axes of the inputs.
  std::map<std::string, int64_t> sizes_by_name, sizes_by_denotation;
  // Dense tensors that replace the model's initializers of those names.
  std::map<std::string, Array> initializers;
  // Stand-ins for the files of external data, by the locations that the model names: the bytes, or another file's path.
  std::map<std::string, Model> external_data;

  // By name, as in "com.example:Scale", or "Scale" in the default domain. They come before the built-in operators.
  std::map<std::string, KernelFactory> custom_operators;

  // If set, the load also saves the model there, as standard ONNX with its constants folded.
  std::string optimized_model_path;
  // If set, profiling starts before the load. See InferenceSession::StartProfiling.
  std::optional<std::string> profile_prefix;

  // For this session's messages, in place of the environment's.
  std::optional<Severity> log_severity;
  LogSink log_sink;
  // If set, warnings about providers and options go here instead of to the log, on the thread that made the call. It
  // may throw, which fails the call.
  std::function<void(std::string_view message)> warn;
};

}  // namespace ortolan
