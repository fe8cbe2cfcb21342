#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/keyed_hash.h"
#include "graph/recipe.h"

namespace ortolan {

// Tells recipes apart by the values of their tensors, whatever model those are in.
//
// A deferred tensor is digested in the pieces that making the weights reads anyway, while they are in the processor's
// cache. A later load reads the same pieces of its own tensor and compares the digests, and so makes nothing.
class Origin {
 public:
  // Elements are digested as they lie in memory, so their shape and strides count too.
  struct Fingerprint {
    Digest bytes, arrangement;

    bool operator==(const Fingerprint&) const = default;
  };

  // The fingerprints of all slices of a tensor, by the first slice of each piece. It has no pieces if the tensor was
  // made whole.
  struct Trace {
    struct Piece {
      int64_t end;
      Fingerprint fingerprint;
    };

    std::map<int64_t, Piece> pieces;
    Fingerprint whole;
  };

  // Pieces are read into the context's memory.
  Origin(const Context& context, const KeyedHash& hash, const Recipe& recipe);

  // All of the recipe, and of this thread's arithmetic, but of a tensor with slices only the first few.
  const std::string& outline() const { return outline_; }

  // Gives what `make` does, and a trace of each tensor with slices.
  Tensor Record(FunctionRef<Tensor()> make, std::vector<Trace>& traces) const;
  // Whether this recipe equals one with the same outline and these traces.
  bool Matches(const std::vector<Trace>& traces) const;

 private:
  Fingerprint FingerprintOf(const Tensor& values) const;
  Fingerprint FingerprintOfSlices(const Tensor& tensor, int64_t first, int64_t end) const;
  void Complete(const Tensor& tensor, Trace& trace) const;

  const Context& context_;
  const KeyedHash& hash_;
  std::string outline_;
  std::vector<Tensor> sliced_;
};

}  // namespace ortolan
