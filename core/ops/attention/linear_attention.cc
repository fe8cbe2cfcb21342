#include "ops/attention/linear_attention.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/operations.h"

namespace ortolan {

UpdateRule::UpdateRule(const Attributes& attributes) {
  const int rule = attributes.Choice<int>("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"});
  gated = (rule & 1) != 0;
  delta = (rule & 2) != 0;
}

void AttendLinearly(const Context& context, LinearAttentionTask& task, StepVisitor visit) {
  const int64_t sequences = task.states.dim(0), heads = task.states.dim(1), rows = task.states.dim(2),
                columns = task.states.dim(3), readers = task.output.dim(1) / heads;
  const int64_t tokens = task.query.dim(0), decays = task.decay ? task.decay.dim(2) : 0;
  if (tokens == 0) return;
  const float scale = task.scale != 0 ? task.scale : 1 / std::sqrt(static_cast<float>(rows));
  const double operations = Operations(rows, columns) * static_cast<double>(tokens * (readers + (task.rate ? 2 : 1)));
  context.Note("linear attention", operations * static_cast<double>(heads));

  const LinearAttentionKernels& kernels = Kernels<LinearAttentionKernels>();
  const Scratch<float> scratch(context, rows + columns, context.threads());
  context.ParallelFor(sequences * heads, operations / 16 / static_cast<double>(sequences), [&](Chunk chunk) {
    float* const decay = scratch.data(chunk.thread);
    std::fill_n(decay, rows, 1.0F);
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t sequence = item / heads, head = item % heads;
      for (int64_t token = task.starts[sequence]; token < task.starts[sequence + 1]; ++token) {
        context.CheckStop();
        const auto part = [&](auto& of) {
          const Shape& shape = of.shape();
          return of.template data<float>() + token * of.strides()[0] + head * shape[1] / heads * shape[2];
        };
        if (decays > 0) Kernels<VectorMath>().activate({ScalarOp::kExp}, part(task.decay), decay, decays);
        if (decays == 1) std::fill_n(decay + 1, rows - 1, decay[0]);
        const LinearAttentionStep step = {.state = task.states.data<float>() + item * rows * columns,
                                          .rows = rows,
                                          .columns = columns,
                                          .decay = decay,
                                          .key = part(task.key),
                                          .value = part(task.value),
                                          .rate = task.rate ? part(task.rate) : nullptr,
                                          .delta = decay + rows,
                                          .queries = part(task.query),
                                          .outputs = part(task.output),
                                          .query_count = readers,
                                          .scale = scale};
        kernels.advance(step);
        visit(sequence, token, head, step);
      }
    }
  });
}

}  // namespace ortolan
