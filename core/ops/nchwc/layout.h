#pragma once

// The operators of com.microsoft.nchwc appear in models that onnxruntime has optimised and saved. They keep images and
// filters in blocks of B channels, where B is 8 or 16 and channel counts are padded with zeros to a multiple of it:
//
//   declared shape    order in memory
//   [N, C, H, W]      [N, C/B, H, W, B]          an image
//   [O, I, H, W]      [O/B, I/B, H, W, B, B]     a filter with I >= B; the last two axes are inputs and outputs
//   [O, I, H, W]      [O/B, I, H, W, B]          a depthwise filter, or one with I < B, which reads a plain image
//
// A node does not say what B is. passes/nchwc finds that out, and tells each node in the attributes below.

#include <cstdint>
#include <string_view>

namespace ortolan::nchwc {

inline constexpr std::string_view kBlockSize = "ortolan_block_size";
// Set where no other operator depends on the order in memory, so that every image can stay a plain [N, C, H, W].
inline constexpr std::string_view kPlainImages = "ortolan_plain_images";
// How many channels a plain input and a plain output keep. The rest are padding. 0 keeps all.
inline constexpr std::string_view kInputChannels = "ortolan_input_channels";
inline constexpr std::string_view kOutputChannels = "ortolan_output_channels";

// The sizes of a convolution's filter, with padding.
struct FilterSizes {
  int64_t outputs, inputs, taps, groups;

  bool depthwise() const { return groups > 1 && groups == outputs && inputs == 1; }
  bool ReadsPlainImage(int64_t block) const { return groups == 1 && inputs < block; }
  // How many input channels are stored together.
  int64_t InputBlock(int64_t block) const { return inputs < block ? 1 : block; }

  bool Fits(int64_t block) const {
    if (outputs <= 0 || inputs <= 0 || taps <= 0 || groups <= 0 || outputs % block != 0) return false;
    if (depthwise() || ReadsPlainImage(block)) return true;
    return inputs % block == 0 && outputs / block % groups == 0;
  }
};

}  // namespace ortolan::nchwc
