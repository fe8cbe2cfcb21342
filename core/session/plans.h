#pragma once

#include <array>
#include <memory>
#include <span>

#include "base/memory/object_pool.h"
#include "base/small_vector.h"
#include "ortolan/session.h"
#include "runtime/frame.h"

namespace ortolan {

// A model's programs for the sets of outputs that runs have lately asked for. Any thread may use it.
class Plans {
 public:
  // A program, and the frames that have run it.
  struct Plan {
    Program program;
    SmallVector<bool, 8> wanted;  // For each output of the model.
    ObjectPool<Frame> frames;
  };

  // There are exponentially many sets. A new plan takes about as long to make as a first run spends on shapes.
  static constexpr size_t kMostKept = 16;

  explicit Plans(Program program) : whole_{std::move(program)} {}

  // The requests must be valid. None stands for all outputs.
  std::shared_ptr<Plan> For(std::span<const OutputRequest> requests);

 private:
  std::shared_ptr<Plan> Find(std::span<const bool> wanted);

  Plan whole_;
  // The latest to be used comes first. os::ProcessMutex() guards it.
  std::array<std::shared_ptr<Plan>, kMostKept> partial_;
};

}  // namespace ortolan
