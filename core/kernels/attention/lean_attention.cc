#include "kernels/attention/lean_attention.h"

#include <algorithm>
#include <numeric>

namespace ortolan {

LeanDivision::LeanDivision(std::span<const int64_t> tiles_of_tasks, int64_t workers) {
  const int64_t total = std::accumulate(tiles_of_tasks.begin(), tiles_of_tasks.end(), int64_t{0});
  int64_t room = 0;  // In the run of the latest worker.
  for (int64_t task = 0; task < std::ssize(tiles_of_tasks); ++task) {
    const int64_t first_part = std::ssize(parts_), tiles = tiles_of_tasks[task];
    for (int64_t tile = 0; tile < tiles;) {
      if (room == 0) {
        room = total / workers + (std::ssize(first_parts_) < total % workers);
        first_parts_.push_back(std::ssize(parts_));
      }
      const int64_t taken = std::min(room, tiles - tile);
      parts_.push_back({task, tile, tile + taken});
      tile += taken;
      room -= taken;
    }
    const int64_t first_slot = slots_, parts = std::ssize(parts_) - first_part;
    if (parts == 1) continue;
    for (Part& part : std::span(parts_).subspan(first_part)) {
      part.slot = slots_++;
      part.first_slot = first_slot;
      part.slots = parts;
    }
  }
  first_parts_.push_back(std::ssize(parts_));
}

}  // namespace ortolan
