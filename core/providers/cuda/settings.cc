#include "providers/cuda/settings.h"

#include <bit>
#include <charconv>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan::cuda {
namespace {

// The bits of sdpa_kernel. Those below 256, but for the plain kernel's, name onnxruntime's several fused kernels.
constexpr int64_t kMathBit = 16, kLeanBit = 256, kFusedBits = (kLeanBit - 1) & ~kMathBit;

std::optional<int64_t> Number(std::string_view name, std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (text == "True" || text == "true") return 1;
  if (text == "False" || text == "false") return 0;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  Require(error == std::errc() && end == text.data() + text.size(), "{} must be an integer, got {}", name,
          Quoted{text});
  return number;
}

int64_t Option(const OrtolanSettings& given, std::string_view name, int64_t usual = 0) {
  for (const auto& [key, value] : std::span(given.options, given.option_count)) {
    if (name == key) return Number(name, value).value_or(usual);
  }
  return usual;
}

std::optional<int64_t> Variable(const char* name) { return Number(name, os::Variable(name)); }

}  // namespace

Settings::Settings(const OrtolanSettings& given)
    : simplify(given.optimization >= 1),
      fuse(given.optimization >= 2),
      tensor_float32(Option(given, "use_tf32") != 0),
      narrow_activations(Option(given, "narrow_activations") != 0),
      cudnn(Option(given, "use_cudnn", 1) != 0),
      replays(Option(given, "enable_cuda_graph") != 0),
      callers_stream(std::bit_cast<cudaStream_t>(Option(given, "user_compute_stream"))),
      names_attention_kernels(Variable("ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO").value_or(0) != 0) {
  if (const int64_t bits = Option(given, "sdpa_kernel"); bits > 0) {
    flash = (bits & kFusedBits) != 0;
    lean = (bits & kLeanBit) != 0 ? Lean::kWherePossible : Lean::kNever;
    return;
  }
  flash = Variable("ORT_DISABLE_FLASH_ATTENTION").value_or(0) == 0;
  const std::optional<int64_t> asked = Variable("ORT_ENABLE_LEAN_ATTENTION");
  lean = !asked ? Lean::kByShape : *asked != 0 ? Lean::kWherePossible : Lean::kNever;
}

}  // namespace ortolan::cuda
