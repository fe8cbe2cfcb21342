#pragma once

// What both of Winograd's methods need from a filter, to keep a program from telling them from the direct one.

#include "kernels/conv/convolution.h"

namespace ortolan {

// The parts of a group's packed weights that follow its transformed filter: the filter itself, for the outputs that are
// computed directly, and the gains by which screening weighs the input channels. Those are repeated for some `pixels`.
struct WinogradSections {
  WinogradSections(const FilterLayout& layout, int64_t pixels);

  Panels DirectPanels(const std::byte* data) const { return {direct.matrices.panels, data + direct_at}; }
  const float* Gains(const std::byte* data) const { return reinterpret_cast<const float*>(data + gains_at); }
  // For every group, each of which takes `end` bytes.
  void PackGains(const Filter& filter, std::byte* to) const;

  FilterLayout direct;
  int64_t gains, direct_at, gains_at, end;
};

// False for weights that are not finite, or whose exact results a program may rely on.
bool MayTransform(const Filter& filter);

}  // namespace ortolan
