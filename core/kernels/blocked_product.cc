#include "kernels/blocked_product.h"

#include <algorithm>
#include <optional>

#include "base/integer.h"

namespace ortolan {
namespace {

constexpr int64_t kTileRows = PanelKernels::kTileRows;

// Cuts the depth into blocks. This decides the order of additions, so it must not depend on the threads.
class DepthBlocks {
 public:
  DepthBlocks(int64_t depth, int64_t run, int64_t limit) : depth_(depth), run_(run), step_(depth) {
    if (depth <= limit) return;
    const auto even_step = [](int64_t count, int64_t most) { return CeilDivide(count, CeilDivide(count, most)); };
    step_ = run > limit ? even_step(run, limit) : run * even_step(depth / run, limit / run);
  }

  int64_t step() const { return step_; }

  IndexRange From(int64_t begin) const {
    const int64_t bound = step_ < run_ ? (begin / run_ + 1) * run_ : depth_;
    return {begin, std::min(begin + step_, bound)};
  }

 private:
  int64_t depth_, run_, step_;
};

// The results that one thread computes at a time.
struct Task {
  int64_t product;
  IndexRange rows, panels;
};

// Cuts the results into tasks that fit the cache and are enough for the threads.
class Tasks {
 public:
  Tasks(const BlockedProduct& problem, int64_t depth_step, int threads)
      : products_(problem.products),
        rows_(problem.rows),
        tiles_(CeilDivide(rows_, kTileRows)),
        panels_(problem.b.Layout().panels()),
        by_rows_(rows_ >= problem.b.Layout().columns()) {
    // A task's block of `a` and its block of `c` each get a quarter of the level-2 cache.
    const int64_t quarter = CoreCaches().level2 / 4 / kFloatBytes;
    const int64_t most_tiles = std::clamp<int64_t>(quarter / (depth_step * kTileRows + 1), 1, 40);
    row_blocks_ = CeilDivide(tiles_, most_tiles);
    const int64_t most_panels = std::max<int64_t>(1, quarter / (most_rows() * problem.b.Layout().width()));
    column_blocks_ = CeilDivide(panels_, most_panels);
    if (threads > 1) ShareAmong(threads);
  }

  int64_t count() const { return products_ * row_blocks_ * column_blocks_; }
  int64_t most_rows() const { return std::min(rows_, CeilDivide(tiles_, row_blocks_) * kTileRows); }

  // Neighbours in this order share the larger operand, so that each thread reads only its own part of it.
  Task operator[](int64_t index) const {
    const int64_t blocks = row_blocks_ * column_blocks_, block = index % blocks;
    const IndexRange tiles = PartOf(tiles_, row_blocks_, by_rows_ ? block / column_blocks_ : block % row_blocks_);
    return {index / blocks,
            {tiles.begin * kTileRows, std::min(rows_, tiles.end * kTileRows)},
            PartOf(panels_, column_blocks_, by_rows_ ? block % column_blocks_ : block / row_blocks_)};
  }

 private:
  // Cuts the longer side first, into a number of blocks that the threads can share evenly.
  void ShareAmong(int64_t threads) {
    constexpr int64_t kTasksPerThread = 6;
    const auto cut = [&](int64_t& blocks, int64_t most, int64_t wanted) {
      const int64_t others = count() / blocks;
      blocks = std::max(blocks, CeilDivide(wanted, others));
      if (blocks > 1 && others % threads != 0) blocks = RoundUp(blocks, threads);
      blocks = std::min(blocks, most);
    };
    if (by_rows_) {
      cut(row_blocks_, std::max(row_blocks_, tiles_ / 4), threads * kTasksPerThread);
      cut(column_blocks_, panels_, threads * 2);
    } else {
      cut(column_blocks_, panels_, threads * kTasksPerThread);
    }
    if (count() < threads * 4 && count() % threads != 0) cut(row_blocks_, tiles_, count() + 1);
  }

  int64_t products_, rows_, tiles_, panels_;
  bool by_rows_;
  int64_t row_blocks_, column_blocks_;
};

struct Workspace {
  std::byte* a = nullptr;
  std::byte* b = nullptr;
};

// `next_task` is the memory that this thread will probably read afterwards.
void Run(const Context& context, const BlockedProduct& problem, const DepthBlocks& blocks, const Task& task,
         Upcoming next_task, Workspace workspace) {
  const PanelLayout& layout = problem.b.Layout();
  const ResultOffsets offsets = problem.offsets(task.product);
  const int64_t origin = offsets.c + task.rows.begin * problem.c_stride;
  for (IndexRange depth = blocks.From(0);; depth = blocks.From(depth.end)) {
    const bool last = depth.end == problem.depth;
    const LeftRows a = problem.a.Fetch(task.product, task.rows, depth, workspace.a);
    const int64_t run_depth = depth.size() / a.runs;
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      const IndexRange columns = layout.Columns(panel);
      float* c = problem.c + origin + columns.begin;

      // The first block takes in the bias and the residual, which may be what it overwrites. The others add to it.
      Finish finish = FinishAt(problem.epilogue, origin + columns.begin, offsets.bias + columns.begin);
      if (depth.begin > 0) {
        finish.bias = nullptr;
        finish.addend = c;
      }
      finish.clamps &= last;

      Upcoming upcoming = next_task;
      if (panel + 1 < task.panels.end) {
        upcoming = problem.b.Peek(task.product, panel + 1, depth);
      } else if (!last) {
        upcoming = problem.b.Peek(task.product, task.panels.begin, blocks.From(depth.end));
      }
      layout.kernels().multiply({task.rows.size(), columns.size(), run_depth, a,
                                 problem.b.Fetch(task.product, panel, depth, workspace.b), c, problem.c_stride, finish,
                                 upcoming});
    }
    if (last) break;
    context.CheckStop();
  }
  const IndexRange columns = {layout.Columns(task.panels.begin).begin, layout.Columns(task.panels.end - 1).end};
  ActivateUnlessClamped(problem.epilogue.activation, problem.c + origin + columns.begin, task.rows.size(),
                        columns.size(), problem.c_stride, layout.isa());
}

}  // namespace

void Multiply(const Context& context, const BlockedProduct& problem) {
  const PanelLayout& layout = problem.b.Layout();
  if (problem.products == 0 || problem.rows == 0 || layout.columns() == 0) return;
  const DepthBlocks blocks(problem.depth, problem.a.RunDepth(), std::min(problem.b.DepthLimit(), int64_t{384}));

  // With few rows, reading the right-hand side is what takes the time; storing a result is worth a few steps.
  const double cycles = static_cast<double>(problem.products) * static_cast<double>(problem.rows + 4) *
                        static_cast<double>(problem.depth + 8) * static_cast<double>(layout.panels()) *
                        layout.cycles_per_step();
  constexpr double kLeastCyclesPerThread = 8'000;
  const Tasks tasks(problem, blocks.step(),
                    static_cast<int>(std::min<double>(context.threads(), cycles / kLeastCyclesPerThread)));

  const int64_t a_bytes = RoundUp(problem.a.ScratchBytes(tasks.most_rows(), blocks.step()), kAlignment);
  const int64_t b_bytes = problem.b.ScratchBytes(blocks.step());
  std::optional<Scratch<std::byte>> scratch;
  if (a_bytes + b_bytes > 0) scratch.emplace(context, a_bytes + b_bytes, context.threads());

  context.ParallelFor(tasks.count(), cycles / static_cast<double>(tasks.count()), [&](Chunk chunk) {
    Workspace workspace;
    if (scratch) workspace = {scratch->data(chunk.thread), scratch->data(chunk.thread) + a_bytes};
    Task next = tasks[chunk.begin];
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Task task = next;
      Upcoming upcoming;
      if (index + 1 < tasks.count()) {
        next = tasks[index + 1];
        upcoming = problem.b.Peek(next.product, next.panels.begin, blocks.From(0));
      }
      Run(context, problem, blocks, task, upcoming, workspace);
    }
  });
}

}  // namespace ortolan
