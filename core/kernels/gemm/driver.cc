#include "kernels/gemm/driver.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/integer.h"
#include "kernels/elementwise/half_kernels.h"

namespace ortolan {
namespace {

constexpr int64_t kTileRows = PanelKernels::kTileRows;
// The rows of a right-hand side that stream at a time.
constexpr int64_t kStreams = 32;

// Cuts the depth into blocks. This decides the order of additions, so it depends on neither the threads nor the rows.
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

// Sharing by rows makes every thread read all of `b`. Sharing by columns makes each read all of `a`, and leaves `c` in
// the wrong caches for a next step that goes by rows.
bool IsSharedByRows(int64_t rows, double depth, double columns) {
  return depth * columns <= static_cast<double>(rows) * (depth + columns);
}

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
        panels_(problem.b.Layout().panels()) {
    // A task's block of `a` and its block of `c` each get a quarter of the level-2 cache.
    const bool shallow = IsShallowAndWide(problem.depth, problem.b.Layout().columns());
    const int64_t most_tiles = shallow ? 1 : 40;
    const int64_t quarter = CoreCaches().level2 / 4 / kFloatBytes;
    row_blocks_ = CeilDivide(tiles_, std::clamp<int64_t>(quarter / (depth_step * kTileRows + 1), 1, most_tiles));
    column_blocks_ = CeilDivide(panels_, std::max<int64_t>(1, quarter / (most_rows() * problem.b.Layout().width())));

    const auto depth = static_cast<double>(problem.depth), columns = static_cast<double>(problem.b.Layout().columns());
    by_rows_ = !shallow && IsSharedByRows(rows_, depth, columns);
    if (threads <= 1) return;

    // Small tasks even out the threads, but a `b` that streams by rows needs long pieces of them.
    constexpr int64_t kTasksPerThread = 16;
    const int64_t wanted = threads * (problem.b.Streams() ? 1 : kTasksPerThread);
    if (by_rows_) {
      // Each block of rows reads `b` again, which is cheap only if it stays in the cache.
      const bool b_stays = depth * columns <= static_cast<double>(quarter);
      Cut(row_blocks_, std::max(row_blocks_, tiles_ / 4), b_stays ? wanted : threads, threads);
      Cut(column_blocks_, panels_, b_stays ? int64_t{2} * threads : wanted, threads);
    } else {
      Cut(column_blocks_, panels_, wanted, threads);
    }
    if (count() < int64_t{4} * threads && count() % threads != 0) Cut(row_blocks_, tiles_, count() + 1, threads);
  }

  int64_t count() const { return products_ * row_blocks_ * column_blocks_; }
  int64_t most_rows() const { return std::min(rows_, CeilDivide(tiles_, row_blocks_) * kTileRows); }
  int64_t most_panels() const { return CeilDivide(panels_, column_blocks_); }

  // A thread's share is a run of these, so it lies along the side that the threads share.
  Task operator[](int64_t index) const {
    const int64_t blocks = row_blocks_ * column_blocks_, block = index % blocks;
    const IndexRange tiles = PartOf(tiles_, row_blocks_, by_rows_ ? block / column_blocks_ : block % row_blocks_);
    return {index / blocks,
            {tiles.begin * kTileRows, std::min(rows_, tiles.end * kTileRows)},
            PartOf(panels_, column_blocks_, by_rows_ ? block % column_blocks_ : block / row_blocks_)};
  }

 private:
  // Cuts one side into at most `most` blocks, to get `wanted` tasks in a number that the threads can share evenly.
  void Cut(int64_t& blocks, int64_t most, int64_t wanted, int threads) const {
    const int64_t others = count() / blocks;
    blocks = std::max(blocks, CeilDivide(wanted, others));
    if (blocks > 1) blocks = RoundUp(blocks, threads / std::gcd(others, threads));
    blocks = std::min(blocks, most);
  }

  int64_t products_, rows_, tiles_, panels_;
  int64_t row_blocks_, column_blocks_;
  bool by_rows_;
};

struct Workspace {
  std::byte* a = nullptr;
  std::byte* b = nullptr;
  float* sums = nullptr;  // For a task's results, a panel after another, while a block is taken in steps.
};

// `afterwards` is what this thread will probably read next.
void Run(const Context& context, const BlockedProduct& problem, const DepthBlocks& blocks, const Task& task,
         Upcoming afterwards, Workspace workspace) {
  const PanelLayout& layout = problem.b.Layout();
  const ResultOffsets offsets = problem.offsets(task.product);
  const int64_t origin = offsets.c + task.rows.begin * problem.c_stride;
  // A block is one step, unless `b` streams. Then each goes on from the sums of the one before, which changes no bit.
  const int64_t step = problem.b.Streams() ? kStreams : problem.depth;
  for (IndexRange block = blocks.From(0), depth = {0, 0};;) {
    depth = {depth.end, std::min(block.end, depth.end + step)};
    const bool last = depth.end == problem.depth;
    const LeftRows a = problem.a.Fetch(task.product, task.rows, depth, workspace.a);
    const int64_t run_depth = depth.size() / a.runs;
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      const IndexRange columns = layout.Columns(panel);
      float* c = problem.c + origin + columns.begin;

      // The first block takes in the bias and the residual, which may be what it overwrites. The others add to it.
      Epilogue epilogue = problem.epilogue.At(origin + columns.begin, offsets.bias + columns.begin);
      if (block.begin > 0) {
        epilogue.bias = nullptr;
        epilogue.residual = c;
      }
      if (!last) epilogue.activation = {};

      Upcoming upcoming = afterwards;
      if (panel + 1 < task.panels.end) {
        upcoming = problem.b.Peek(task.product, panel + 1, depth);
      } else if (!last) {
        upcoming = problem.b.Peek(task.product, task.panels.begin, blocks.From(block.end));
      }
      PanelProduct product = {
          task.rows.size(), columns.size(), run_depth, a, problem.b.Fetch(task.product, panel, depth, workspace.b), c,
          problem.c_stride, epilogue,       upcoming};
      if (depth.size() < block.size()) {
        float* sums = workspace.sums + (panel - task.panels.begin) * task.rows.size() * layout.width();
        if (depth.begin > block.begin) product.start = sums;
        if (depth.end < block.end) {
          product.c = sums;
          product.c_stride = columns.size();
          product.epilogue = {};
        }
      }
      layout.kernels().multiply(product);
    }
    if (last) break;
    if (depth.end == block.end) block = blocks.From(block.end);
    context.CheckStop();
  }
  const IndexRange columns = {layout.Columns(task.panels.begin).begin, layout.Columns(task.panels.end - 1).end};
  ActivateUnlessClamped(problem.epilogue.activation, problem.c + origin + columns.begin, task.rows.size(),
                        columns.size(), problem.c_stride, layout.isa());
}

// The block of a panel that is in use and the one that is on its way each take a fifth of the level-2 cache.
int64_t CachedDepth(const PanelLayout& layout) {
  const int64_t row_bytes = layout.kernels().widest_panel * kFloatBytes;
  return std::clamp(CoreCaches().level2 / 5 / row_bytes, kLeastBlockDepth, kMostBlockDepth);
}

// What a thread reads first of the right-hand side for so many rows.
Upcoming FirstBlock(const Panels& panels, int64_t rows, int threads, int thread) {
  const PanelLayout& layout = panels.layout();
  const bool by_rows = IsSharedByRows(rows, static_cast<double>(panels.depth()), static_cast<double>(layout.columns()));
  const IndexRange share = by_rows ? IndexRange{0, 1} : PartOf(layout.panels(), threads, thread);
  if (layout.columns() == 0 || share.size() == 0) return {};
  return panels.Rows(0, share.begin, {0, std::min(panels.depth(), CachedDepth(layout))});
}

}  // namespace

// Kernels widen a weight for each tile, which most get for free only while they wait for memory. More rows share a
// wide copy.
bool PackedOperand::WidensFirst(int64_t panel) const {
  constexpr int64_t kMostRows = 6 * kTileRows;
  const PanelKernels& kernels = Layout().kernels();
  const bool free =
      rows_ <= kMostRows || (panels_.storage() == Storage::kFloat16 && WidensFloat16ForFree(Layout().isa()));
  return panels_.widened() && (!free || Layout().Columns(panel).size() <= kernels.widest_panel - kernels.lanes);
}

int64_t PackedOperand::ScratchBytes(int64_t depth) const {
  return WidensFirst(Layout().panels() - 1) ? (depth + 1) * Layout().width() * kFloatBytes : 0;
}

Panel PackedOperand::Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const {
  if (!WidensFirst(panel)) return panels_.From(product, panel, depth.begin);
  panels_.Widen(product, panel, depth, reinterpret_cast<float*>(scratch));
  return {scratch, Layout().Columns(panel).size()};
}

PairedMatrix::PairedMatrix(const Context& context, const MatrixView& matrix, Isa isa)
    : rows_(matrix.rows), columns_(CeilDivide(matrix.columns, 2)), pairs_(context, CheckedMultiply(rows_, columns_)) {
  const auto pair = Kernels<HalfKernels>(isa).pair_columns;
  const bool dense = matrix.column_stride == 1;
  const Scratch<float> copy(context, dense ? 0 : CheckedMultiply(rows_, matrix.columns));
  context.ParallelFor(rows_, 2 + static_cast<double>(columns_) / 3, [&](Chunk chunk) {
    MatrixView block = Block(matrix, {chunk.begin, chunk.end}, {0, matrix.columns});
    if (!dense) {
      float* rows = copy.data() + chunk.begin * block.columns;
      Kernels<PanelKernels>(isa).pack(block, rows, block.columns);
      block = {rows, block.rows, block.columns, block.columns};
    }
    pair(block, pairs_.data() + chunk.begin * columns_, columns_);
  });
}

void Multiply(const Context& context, const BlockedProduct& problem) {
  const PanelLayout& layout = problem.b.Layout();
  if (problem.products == 0 || problem.rows == 0 || layout.columns() == 0) return;
  const DepthBlocks blocks(problem.depth, problem.a.RunDepth(), CachedDepth(layout));

  // With few rows, reading the right-hand side is what takes the time; storing a result is worth a few steps.
  const double cycles = static_cast<double>(problem.products) * static_cast<double>(problem.rows + 4) *
                        static_cast<double>(problem.depth + 8) * static_cast<double>(layout.panels()) *
                        layout.cycles_per_step();
  constexpr double kLeastCyclesPerThread = 8'000;
  const auto threads = static_cast<int>(std::clamp<double>(cycles / kLeastCyclesPerThread, 1, context.threads()));
  const int64_t step = problem.b.Streams() ? std::min(kStreams, blocks.step()) : blocks.step();
  const Tasks tasks(problem, step, threads);

  const int64_t a_bytes = RoundUp(problem.a.ScratchBytes(tasks.most_rows(), step), kAlignment);
  const int64_t b_bytes = RoundUp(problem.b.ScratchBytes(step), kAlignment);
  const int64_t sum_bytes =
      step < blocks.step() ? tasks.most_rows() * tasks.most_panels() * layout.width() * kFloatBytes : 0;
  std::optional<Scratch<std::byte>> scratch;
  if (const int64_t bytes = a_bytes + b_bytes + sum_bytes; bytes > 0)
    scratch.emplace(context, bytes, context.threads());

  context.ParallelFor(tasks.count(), cycles / static_cast<double>(tasks.count()), [&](Chunk chunk) {
    Workspace workspace;
    if (scratch) {
      std::byte* own = scratch->data(chunk.thread);
      workspace = {own, own + a_bytes, reinterpret_cast<float*>(own + a_bytes + b_bytes)};
    }
    const int64_t own_end = PartOf(tasks.count(), threads, chunk.thread).end;
    Task next = tasks[chunk.begin];
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Task task = next;
      Upcoming afterwards;
      if (index + 1 < tasks.count()) {
        next = tasks[index + 1];
        afterwards = problem.b.Peek(next.product, next.panels.begin, blocks.From(0));
      }
      if (index + 1 == own_end && problem.next != nullptr)
        afterwards = FirstBlock(*problem.next, problem.rows, threads, chunk.thread);
      Run(context, problem, blocks, task, afterwards, workspace);
    }
  });
}

}  // namespace ortolan
