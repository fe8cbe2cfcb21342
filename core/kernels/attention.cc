#include "kernels/attention.h"

#include <algorithm>
#include <atomic>

#include "base/small_vector.h"
#include "kernels/attention_kernels.h"
#include "kernels/lean_attention.h"
#include "kernels/operations.h"
#include "kernels/storage.h"

namespace ortolan {
namespace {

// Enough for threads that run at unequal speed to finish together.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kWorkersPerThread = 2;
// A worker that does less would spend much of its time on starting and merging.
constexpr double kLeastCyclesPerWorker = 16'000;
// In floats. A page, since a core's prefetcher would otherwise keep taking the lines that its neighbour writes.
constexpr int64_t kGapBetweenThreads = 1024;

// The heads that share a key head are interleaved into one list of rows, query by query. A task is a run of them.
struct Task {
  int64_t number, batch, key_head, first_row, rows;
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
    context_.Note(few_rows_ ? "attention by rows" : "tiled attention",
                  Operations(problem_.batch, problem_.heads, problem_.queries, problem_.keys,
                             problem_.head_size + problem_.value_size));
    const Scratch<float> scratch(context_, method_->scratch_floats(problem_, rows_per_task_) + kGapBetweenThreads,
                                 context_.threads());
    const bool might_leave_threads_idle = few_rows_ || tasks_ < kTasksPerThread * context_.threads();
    if (context_.threads() > 1 && problem_.keys > kKeyTile && might_leave_threads_idle) return DivideKeys(scratch);
    // Rearranging the queries and the outputs costs about as much as ten keys.
    context_.ParallelFor(tasks_, cycles_per_key_ * static_cast<double>(problem_.keys + 10), [&](Chunk chunk) {
      for (int64_t number = chunk.begin; number < chunk.end; ++number) {
        const Task task = TaskAt(number);
        Compute(task, KeysOf(task), nullptr, scratch.data(chunk.thread));
      }
    });
  }

 private:
  // Whole panels, and less than one only where the keys are too few to be divided instead.
  int64_t RowsPerTask(const PanelAttention& panels, int64_t wanted_tasks) const {
    const int64_t tasks = std::max(wanted_tasks, CeilDivide(rows_, kMostRowsPerBlock));
    const int64_t all_panels = problem_.batch * problem_.key_heads * CeilDivide(rows_, panels.panel_rows);
    const bool scarce = all_panels * CeilDivide(problem_.keys, 2 * kKeyTile) < context_.threads();
    const int64_t rows = RoundUp(CeilDivide(rows_, tasks), scarce ? panels.lanes : panels.panel_rows);
    return std::min({rows, rows_, kMostRowsPerBlock});
  }

  Task TaskAt(int64_t number) const {
    // Later rows come first: under a causal bound they see more keys, and short tasks make a better end.
    const int64_t head = number / tasks_per_head_;
    const int64_t first_row = (tasks_per_head_ - 1 - number % tasks_per_head_) * rows_per_task_;
    return {number, head / problem_.key_heads, head % problem_.key_heads, first_row,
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

  void ListRows(const Task& task, AttentionRow* __restrict rows) const {
    const bool bounded = problem_.keys_before >= 0 || problem_.keys_after >= 0;
    const int64_t mask_stride = problem_.mask.data != nullptr ? problem_.mask.row_stride : 0;
    for (int64_t i = 0; i < std::min(group_, task.rows); ++i) {
      int64_t query = (task.first_row + i) / group_;
      const int64_t head = task.key_head * group_ + (task.first_row + i) % group_;
      AttentionRow row = {RowOf(problem_.query, task.batch, head, query), RowOf(problem_.mask, task.batch, head, query),
                          RowOf(problem_.output, task.batch, head, query), KeysOf(task.batch, query)};
      for (int64_t at = i; at < task.rows; at += group_) {
        rows[at] = row;
        row.query += problem_.query.row_stride;
        row.mask += mask_stride;
        row.output += problem_.output.row_stride;
        if (bounded) row.keys = KeysOf(task.batch, ++query);
      }
    }
  }

  int64_t PartialSize() const { return problem_.value_size + kPartialExtras; }

  // Tasks are mostly taken in order, so the next one's first rows are worth fetching during this one's last tile.
  void Foresee(const Task& task, AttentionBlock& block) const {
    const auto rows_of = [&](const auto& heads, const Task& of, int64_t columns) {
      return Span(heads, of.batch, of.key_head * group_, of.first_row / group_, of.rows / group_, columns);
    };
    if (!block.partial) block.upcoming[3] = rows_of(problem_.output, task, problem_.value_size);
    if (task.number + 1 == tasks_) return;
    const Task next = TaskAt(task.number + 1);
    const auto [begin, end] = KeysOf(next);
    const int64_t keys = std::min(kKeyTile, end - begin);
    block.upcoming[2] = rows_of(problem_.query, next, problem_.head_size);
    block.upcoming[1] = Span(problem_.key, next.batch, next.key_head, begin, keys, problem_.head_size);
    block.upcoming[0] = Span(problem_.value, next.batch, next.key_head, begin, keys, problem_.value_size);
  }

  // Writes partial results to `partials`, or final ones to the output where that is null.
  void Compute(const Task& task, KeyRange keys, float* partials, float* scratch) const {
    AttentionRow rows[kMostRowsPerBlock];
    ListRows(task, rows);
    for (int64_t i = 0; partials != nullptr && i < task.rows; ++i) rows[i].output = partials + i * PartialSize();
    const float* key = RowOf(problem_.key, task.batch, task.key_head, 0);
    const float* value = RowOf(problem_.value, task.batch, task.key_head, 0);
    AttentionBlock block = {rows, task.rows, key, value, keys, partials != nullptr};
    if (!few_rows_) Foresee(task, block);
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
    // Few rows take as long as their keys take to read, so a short last tile must not count as a whole one.
    const int64_t tile = few_rows_ ? kKeyTile / 4 : kKeyTile;
    SmallVector<int64_t, 32> tiles;
    int64_t all_tiles = 0;
    for (int64_t number = 0; number < tasks_; ++number) {
      const KeyRange keys = KeysOf(TaskAt(number));
      tiles.push_back(std::max<int64_t>(1, CeilDivide(keys.end - keys.begin, tile)));
      all_tiles += tiles.back();
    }
    const double cycles = cycles_per_key_ * static_cast<double>(tile * all_tiles);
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
          Compute(task, {begin + part.first_tile * tile, std::min(end, begin + part.end_tile * tile)},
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
  const bool dense = problem.key.column_stride == 1 && problem.value.column_stride == 1;
  if (!dense || !MultipliesPairs(isa)) settled.precision = Precision::kFloat32;
  Attention(context, settled, isa).Run();
}

}  // namespace ortolan
