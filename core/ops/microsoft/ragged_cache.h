#pragma once

#include <cstdint>

#include "graph/call.h"
#include "tensor/tensor.h"

namespace ortolan {

// One step's use of a cache [batch, heads, rows, size] in which each sequence has a length of its own.
class RaggedCache {
 public:
  // For each sequence, how many tokens it had before the step and has after it. `length` is at least each of those.
  RaggedCache(Shape before, Shape after, int64_t length);

  // Makes it a sliding cache of `rows` rows, which drops its oldest tokens in groups but always keeps the last
  // `window`.
  void Slide(int64_t rows, int64_t window);

  // How many of a sequence's first tokens had been dropped before the step.
  int64_t gone(size_t entry) const { return gone_[entry]; }

  // Puts the fresh keys or values after those of the input `past`, and sets the output `present`. Gives all the rows
  // that the step may attend to.
  Tensor Store(Call& call, size_t past, const Tensor& fresh, size_t present) const;

  // The columns of [batch or 1, heads, queries, tokens] that stand for those rows.
  Tensor Columns(const Context& context, const Tensor& by_token) const;

 private:
  void Append(const Context& context, const Tensor& earlier, const Tensor& fresh, const Tensor& whole) const;

  Shape before_, after_;  // These count rows, and so exclude the dropped tokens.
  Shape gone_, dropped_;  // The tokens dropped before the step, and by it.
  int64_t length_;
  bool slides_ = false;
};

}  // namespace ortolan
