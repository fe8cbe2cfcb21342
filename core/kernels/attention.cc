#include "kernels/attention.h"

#include <algorithm>
#include <atomic>

#include "base/small_vector.h"
#include "kernels/attention_kernels.h"
#include "kernels/lean_attention.h"

namespace ortolan {
namespace {

// Enough for threads that run at unequal speed to finish together.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kWorkersPerThread = 2;
// A worker that does less would spend much of its time on starting and merging.
constexpr double kLeastCyclesPerWorker = 16'000;
// In floats. A page, since a core's prefetcher would otherwise keep taking the lines that its neighbour writes.
constexpr int64_t kGapBetweenThreads = 1024;

struct KeyRange {
  int64_t begin, end;
};

// The heads that share a key head are interleaved into one list of rows, query by query. A task is a run of them.
struct Task {
  int64_t batch, key_head, first_row, rows;
};

template <class T>
T* RowOf(const Heads<T>& heads, int64_t batch, int64_t head, int64_t row) {
  if (heads.data == nullptr) return nullptr;
  return heads.data + batch * heads.batch_stride + head * heads.head_stride + row * heads.row_stride;
}

template <class T>
RowSpan Span(const Heads<T>& heads, int64_t batch, int64_t head, int64_t first_row, int64_t rows, int64_t columns) {
  return {RowOf(heads, batch, head, first_row), heads.column_stride == 1 ? rows : 0, heads.row_stride, columns};
}

class Attention {
 public:
  Attention(const Context& context, const AttentionProblem& problem, Isa isa)
      : context_(context),
        problem_(problem),
        group_(problem.heads / problem.key_heads),
        rows_(group_ * problem.queries) {
    const auto& panels = Kernels<PanelAttention>(isa);
    const auto& single_rows = Kernels<RowAttention>(isa);
    const int64_t key_heads = problem.batch * problem.key_heads;
    const auto columns = static_cast<double>(problem.head_size + problem.value_size);
    const bool dense = problem.key.column_stride == 1 && problem.value.column_stride == 1;
    few_rows_ = dense && rows_ <= single_rows.most_rows;
    if (few_rows_) {
      method_ = &single_rows;
      rows_per_task_ = rows_;
      cycles_per_key_ = columns * (0.25 + static_cast<double>(rows_) / static_cast<double>(panels.lanes));
    } else {
      method_ = &panels;
      rows_per_task_ = RowsPerTask(panels, CeilDivide(kTasksPerThread * context.threads(), key_heads));
      cycles_per_key_ = (columns / 2 + 8) * static_cast<double>(CeilDivide(rows_per_task_, panels.lanes));
    }
    tasks_per_head_ = CeilDivide(rows_, rows_per_task_);
    tasks_ = key_heads * tasks_per_head_;
  }

  void Run() const {
    const Scratch<float> scratch(context_, method_->scratch_floats(problem_, rows_per_task_) + kGapBetweenThreads,
                                 context_.threads());
    const bool might_leave_threads_idle = few_rows_ || tasks_ < kTasksPerThread * context_.threads();
    if (context_.threads() > 1 && problem_.keys > kKeyTile && might_leave_threads_idle) return DivideKeys(scratch);
    // Rearranging the queries and the outputs costs about as much as ten keys.
    context_.ParallelFor(tasks_, cycles_per_key_ * static_cast<double>(problem_.keys + 10), [&](Chunk chunk) {
      for (int64_t number = chunk.begin; number < chunk.end; ++number) {
        const Task task = TaskAt(number);
        Compute(number, task, KeysOf(task), nullptr, scratch.data(chunk.thread));
      }
    });
  }

 private:
  // Whole panels, and less than one only where the keys are too few to be divided instead.
  int64_t RowsPerTask(const PanelAttention& panels, int64_t wanted_tasks) const {
    const int64_t tasks = std::max(wanted_tasks, CeilDivide(rows_, kMostRowsPerBlock));
    const int64_t all_panels = problem_.batch * problem_.key_heads * CeilDivide(rows_, panels.panel_rows);
    const bool scarce = all_panels * CeilDivide(problem_.keys, 4 * kKeyTile) < context_.threads();
    const int64_t rows = RoundUp(CeilDivide(rows_, tasks), scarce ? panels.lanes : panels.panel_rows);
    return std::min({rows, rows_, kMostRowsPerBlock});
  }

  Task TaskAt(int64_t number) const {
    // Later rows come first: under a causal bound they see more keys, and short tasks make a better end.
    const int64_t head = number / tasks_per_head_;
    const int64_t first_row = (tasks_per_head_ - 1 - number % tasks_per_head_) * rows_per_task_;
    return {head / problem_.key_heads, head % problem_.key_heads, first_row,
            std::min(rows_per_task_, rows_ - first_row)};
  }

  KeyRange KeysOf(int64_t batch, int64_t query) const {
    using Wide = __int128;  // Offsets and bounds come from the caller, and may be anything.
    const Wide position = Wide{query} + (problem_.offsets != nullptr ? problem_.offsets[batch] : 0);
    const int64_t count = problem_.key_counts != nullptr
                              ? std::clamp<int64_t>(problem_.key_counts[batch], 0, problem_.keys)
                              : problem_.keys;
    const auto within = [count](Wide key) { return static_cast<int64_t>(std::clamp<Wide>(key, 0, count)); };
    return {problem_.keys_before < 0 ? 0 : within(position - problem_.keys_before),
            problem_.keys_after < 0 ? count : within(position + problem_.keys_after + 1)};
  }

  KeyRange KeysOf(const Task& task) const {
    return {KeysOf(task.batch, task.first_row / group_).begin,
            KeysOf(task.batch, (task.first_row + task.rows - 1) / group_).end};
  }

  void ListRows(const Task& task, AttentionRow* rows) const {
    int64_t query = task.first_row / group_, member = task.first_row % group_;
    const bool bounded = problem_.keys_before >= 0 || problem_.keys_after >= 0;
    KeyRange keys = KeysOf(task.batch, query);
    for (int64_t i = 0; i < task.rows; ++i) {
      const int64_t head = task.key_head * group_ + member;
      rows[i] = {RowOf(problem_.query, task.batch, head, query), RowOf(problem_.mask, task.batch, head, query),
                 RowOf(problem_.output, task.batch, head, query), keys.begin, keys.end};
      if (++member < group_) continue;
      member = 0;
      ++query;
      if (bounded) keys = KeysOf(task.batch, query);
    }
  }

  int64_t PartialSize() const { return problem_.value_size + kPartialExtras; }

  // Writes partial results to `partials`, or final ones to the output where that is null.
  void Compute(int64_t number, const Task& task, KeyRange keys, float* partials, float* scratch) const {
    AttentionRow rows[kMostRowsPerBlock];
    ListRows(task, rows);
    for (int64_t i = 0; partials != nullptr && i < task.rows; ++i) rows[i].output = partials + i * PartialSize();
    AttentionBlock block = {rows,
                            task.rows,
                            RowOf(problem_.key, task.batch, task.key_head, 0),
                            RowOf(problem_.value, task.batch, task.key_head, 0),
                            keys.begin,
                            keys.end,
                            partials != nullptr};
    if (!few_rows_ && number + 1 < tasks_ && keys.end == KeysOf(task).end) {
      const Task next = TaskAt(number + 1);
      const auto [begin, end] = KeysOf(next);
      const int64_t count = std::min(kKeyTile, end - begin);
      block.upcoming[0] = Span(problem_.value, next.batch, next.key_head, begin, count, problem_.value_size);
      block.upcoming[1] = Span(problem_.key, next.batch, next.key_head, begin, count, problem_.head_size);
      block.upcoming[2] = Span(problem_.query, next.batch, next.key_head * group_, next.first_row / group_,
                               next.rows / group_, problem_.head_size);
    }
    if (partials == nullptr)
      block.upcoming[3] = Span(problem_.output, task.batch, task.key_head * group_, task.first_row / group_,
                               task.rows / group_, problem_.value_size);
    method_->attend(context_, problem_, block, scratch);
  }

  void Merge(const Task& task, const float* partials, int64_t count, int64_t stride) const {
    AttentionRow rows[kMostRowsPerBlock];
    ListRows(task, rows);
    for (int64_t i = 0; i < task.rows; ++i) {
      MergePartials(partials + i * PartialSize(), count, stride, problem_.value_size, problem_.zero_when_all_masked,
                    rows[i].output);
    }
  }

  void DivideKeys(const Scratch<float>& scratch) const {
    SmallVector<int64_t, 32> tiles;
    int64_t all_tiles = 0;
    for (int64_t number = 0; number < tasks_; ++number) {
      const KeyRange keys = KeysOf(TaskAt(number));
      tiles.push_back(std::max<int64_t>(1, CeilDivide(keys.end - keys.begin, kKeyTile)));
      all_tiles += tiles.back();
    }
    const double cycles = cycles_per_key_ * kKeyTile * static_cast<double>(all_tiles);
    int64_t workers = std::min(all_tiles, kWorkersPerThread * context_.threads());
    workers = static_cast<int64_t>(std::clamp(cycles / kLeastCyclesPerWorker, 1.0, static_cast<double>(workers)));
    if (workers > context_.threads()) workers -= workers % context_.threads();

    const LeanDivision division(tiles, workers);
    const int64_t slot_size = RoundUp(rows_per_task_ * PartialSize(), kAlignment / sizeof(float));
    const Scratch<float> slots(context_, CheckedMultiply(division.slots(), slot_size));
    SmallVector<int64_t, 32> arrivals(division.slots());
    context_.ParallelFor(workers, cycles / static_cast<double>(workers), [&](Chunk chunk) {
      for (int64_t worker = chunk.begin; worker < chunk.end; ++worker) {
        for (const LeanDivision::Part& part : division.PartsOf(worker)) {
          context_.CheckStop();
          const Task task = TaskAt(part.task);
          const auto [begin, end] = KeysOf(task);
          Compute(part.task, task,
                  {begin + part.first_tile * kKeyTile, std::min(end, begin + part.end_tile * kKeyTile)},
                  part.whole() ? nullptr : slots.data() + part.slot * slot_size, scratch.data(chunk.thread));
          // The last to arrive merges, so nobody waits.
          if (!part.whole() && ++std::atomic_ref(arrivals[part.first_slot]) == part.slots) {
            Merge(task, slots.data() + part.first_slot * slot_size, part.slots, slot_size);
          }
        }
      }
    });
  }

  const Context& context_;
  const AttentionProblem& problem_;
  int64_t group_;
  int64_t rows_;  // Of one key head.
  bool few_rows_;
  const AttentionMethod* method_;
  int64_t rows_per_task_, tasks_per_head_, tasks_;
  double cycles_per_key_;  // For one task.
};

}  // namespace

void Attend(const Context& context, const AttentionProblem& problem, Isa isa) {
  if (problem.batch == 0 || problem.heads == 0 || problem.queries == 0 || problem.value_size == 0) return;
  AttentionProblem settled = problem;
  settled.zero_when_all_masked |= problem.keys == 0;  // A product over no keys is zero.
  Attention(context, settled, isa).Run();
}

}  // namespace ortolan
