#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/call.h"
#include "graph/operator.h"
#include "graph/value_info.h"

namespace ortolan {

// Runs one node's operation as its record asks: inputs made dense, the shape rule, widening, and Run. It keeps the
// rule's answer until the inputs' sizes change, so each thread needs its own.
class Invoker {
 public:
  // `promised` is what was inferred for each output at load. All three must outlive the invoker.
  Invoker(const Traits& traits, const Operation& operation, std::span<const ValueInfo> promised)
      : traits_(traits), operation_(operation), promised_(promised) {}

  // Of each output, the caller sets `value` and `memory`. An input may be replaced by a dense copy of itself.
  // Returns false, having run nothing, if a guard fails.
  bool Invoke(const Context& context, std::span<const Call::Input> inputs, std::span<Call::Output> outputs,
              Call::Site& site);

  // Prefetches the memory that Invoke will read outside the invoker itself.
  void Prefetch() const;

 private:
  struct Result {
    DataType type;
    std::optional<Shape> shape;
  };

  void MakeDense(const Context& context, std::span<const Call::Input> inputs, const Call::Site& site) const;
  // Records the input types, shapes and contents that the shape rule depends on, and says whether they are unchanged.
  bool UpdateSignature(std::span<const Call::Input> inputs);
  void Infer(std::span<const Call::Input> inputs, std::span<Call::Output> outputs);
  void RunWidened(const Context& context, std::span<const Call::Input> inputs, std::span<const Call::Output> outputs,
                  Call::Site& site) const;
  void Finish(const Context& context, std::span<const Call::Output> outputs) const;

  const Traits& traits_;
  const Operation& operation_;
  std::span<const ValueInfo> promised_;

  SmallVector<int64_t, 16> signature_;
  uint64_t inspected_ = 0;
  SmallVector<Result, 1> results_;
  enum class Plan : uint8_t { kNone, kRun, kRunWidened, kAllEmpty, kGuardFailed } plan_ = Plan::kNone;
};

}  // namespace ortolan
