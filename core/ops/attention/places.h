#pragma once

// The indices of the attention operators' inputs and outputs, shared by every provider that runs them.

#include <cstdint>

namespace ortolan {

struct AttentionOutputs {
  enum Output : uint8_t { kResult, kPresentKey, kPresentValue, kScores };
};

struct AttentionPlaces : AttentionOutputs {
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };
};

struct GroupQueryPlaces : AttentionOutputs {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kScoreBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryCounts,
  };
};

}  // namespace ortolan
