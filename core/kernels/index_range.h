#pragma once

#include <algorithm>
#include <cstdint>

namespace ortolan {

// A run of consecutive indices.
struct IndexRange {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// One of `parts` nearly equal parts of 0 to count - 1. Longer ones are spread out, so equal runs of parts match too.
inline IndexRange PartOf(int64_t count, int64_t parts, int64_t part) {
  const int64_t size = count / parts, longer = count % parts;
  return {part * size + part * longer / parts, (part + 1) * size + (part + 1) * longer / parts};
}

// What of `range` lies in `bounds`. Even if that is nothing, its ends are within them.
inline IndexRange Within(IndexRange range, IndexRange bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

}  // namespace ortolan
