#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/precision.h"
#include "graph/attributes.h"
#include "tensor/value.h"

namespace ortolan {

class Delegate;
class FusionLog;

// The numbers are onnxruntime's.
enum class Optimization : uint8_t {
  kNone = 0,      // Each node runs as it stands, once brought to the newest opset.
  kBasic = 1,     // Constants are folded and forms made canonical.
  kExtended = 2,  // Operators are fused.
  kLayout = 3,    // Providers pack weights and choose layouts.
  kAll = 99,
};

// What becomes of the results of arithmetic in float16 and bfloat16.
enum class HalfResults : uint8_t {
  kWide,      // They stay float32, as in onnxruntime. See passes/canonical/half_precision.h.
  kRounded,   // Each is rounded, as in PyTorch.
  kUnfolded,  // None is computed at load. For a model that is saved, whose constants could hold them only rounded.
};

// An operator that the host program implements.
class CustomOperator {
 public:
  virtual ~CustomOperator() = default;

  // Runs on the thread that called Session::Run. The inputs are dense and its own to keep, and one that is left out is
  // none. An exception whose type is not of the standard library reaches that caller unchanged.
  virtual std::vector<Value> Run(std::vector<Value> inputs, const Attributes& attributes, size_t outputs) const = 0;

  // Whether the inputs may come as they lie instead: with any strides, shared, and only to be read. It may keep them
  // only in a session with SessionOptions::memory.
  virtual bool TakesViews() const { return false; }
};

struct SessionOptions {
  int threads = 0;  // 0 follows the CPU affinity and the cgroup's quota.
  Optimization optimization = Optimization::kAll;
  Precision precision = Precision::kFloat32;
  bool training = false;  // Whether elementwise nodes are fused into loops, and all ordered for a low peak of memory.
  HalfResults half_results = HalfResults::kWide;
  std::optional<Severity> log_severity;  // In place of the Env's.

  // In order of preference. The CPU's comes last unless it is named.
  std::vector<std::string> providers;
  std::map<std::string, std::map<std::string, std::string>> provider_options;
  // Those among them that the host program implements.
  std::map<std::string, std::shared_ptr<const Delegate>> custom_providers;
  bool fall_back = true;          // A provider that is not available is a warning, and not a ProviderError.
  bool cpu_may_take_rest = true;  // If not, a node that no other provider takes is an error.

  // Where set, runs take all their memory from it and none from an arena, and outputs leave as they lie: with any
  // strides, and perhaps as views of one another, of inputs or of constants.
  Allocator* memory = nullptr;

  // The config entries that have no field here, under onnxruntime's keys. Those that mean nothing are ignored.
  std::map<std::string, std::string, std::less<>> config;

  bool HasEntry(std::string_view key, std::string_view value = "1") const {
    const auto found = config.find(key);
    return found != config.end() && found->second == value;
  }

  // These fix free axes of the inputs.
  std::map<std::string, int64_t> sizes_by_name;
  std::map<std::string, int64_t> sizes_by_denotation;

  // By names as in Operator::name. They come before the built-in ones.
  std::map<std::string, std::shared_ptr<const CustomOperator>> custom_operators;

  FusionLog* fusion_log = nullptr;  // Needed only while the model loads.
};

}  // namespace ortolan
