#include "providers/cuda/ops/attend.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/os/os.h"
#include "ops/attention/heads.h"
#include "ops/shape/layout.h"
#include "providers/cuda/ops/indexing.h"
#include "providers/cuda/ops/multiply.h"
#include "providers/cuda/ops/tensors.h"

namespace ortolan::cuda {
namespace {

enum class Kernel : uint8_t { kMath, kFlash, kLean };

// Up to here the flash kernel has all keys in a tile or two, and there is nothing to divide.
constexpr int64_t kMostKeysUndivided = 64;
// Wider than any sequence, and narrow enough for positions not to overflow.
constexpr int64_t kWidestWindow = kMaxElements;

int64_t LargerSize(const AttentionProblem& problem) { return std::max(problem.head_size, problem.value_size); }
int64_t HeadBytes(const AttentionProblem& problem) { return LargerSize(problem) * SizeOf(problem.type); }

Kernel Choose(const Settings& settings, const AttentionProblem& problem) {
  const bool generates =
      problem.queries == 1 && problem.keys > 1 && HeadBytes(problem) <= LeanProblem::kLargestHeadBytes;
  const bool wanted = settings.lean == Settings::Lean::kWherePossible ||
                      (settings.lean == Settings::Lean::kByShape && problem.keys > kMostKeysUndivided);
  if (generates && wanted) return Kernel::kLean;
  return settings.flash && LargerSize(problem) <= FlashProblem::kLargestHead ? Kernel::kFlash : Kernel::kMath;
}

template <class T>
Tensor UploadList(Stream& stream, const std::vector<T>& list) {
  Tensor bytes(DataType::kUint8, {static_cast<int64_t>(list.size() * sizeof(T))});
  std::memcpy(bytes.raw(), list.data(), bytes.bytes());
  return stream.Upload(bytes, stream.lasting_memory());
}

// Every task gets as many tiles as the longest needs, since only the device knows the lengths.
const Stream::Division& Divide(Stream& stream, int64_t tasks, int64_t tiles, int64_t workers) {
  Stream::Division& kept = stream.division();
  if (kept.tasks == tasks && kept.tiles == tiles && kept.workers == workers) return kept;
  const LeanDivision division(std::vector<int64_t>(tasks, tiles), workers);
  std::vector<LeanDivision::Part> parts;
  std::vector<int64_t> first_parts = {0};
  for (int64_t worker = 0; worker < workers; ++worker) {
    std::ranges::copy(division.PartsOf(worker), std::back_inserter(parts));
    first_parts.push_back(std::ssize(parts));
  }
  const Tensor arrivals = UploadList(stream, std::vector<int64_t>(division.slots() + 1));
  return kept = {tasks,   tiles, workers, division.slots(), UploadList(stream, parts), UploadList(stream, first_parts),
                 arrivals};
}

void AttendLeanly(const Step& step, const AttentionProblem& problem) {
  LeanProblem lean{problem, problem.key.in_pieces && problem.value.in_pieces};
  const int64_t group = problem.heads / problem.key_heads;
  lean.team_size = static_cast<int>(std::bit_ceil<uint64_t>(CeilDivide(HeadBytes(problem), kPieceBytes)));
  lean.heads_per_task = group == 1 ? 1 : LeanProblem::kMostHeadsPerTask;
  lean.tile = LeanProblem::kThreads / lean.team_size * LeanProblem::kKeysPerTeam;
  const bool bounded = problem.keys_before >= 0 && problem.keys_after >= 0;
  const int64_t seen = bounded ? std::min(problem.keys, problem.keys_before + problem.keys_after + 1) : problem.keys;
  const int64_t tasks = problem.batch * problem.key_heads * CeilDivide(group, lean.heads_per_task);
  const int64_t tiles = CeilDivide(seen, lean.tile);
  const int64_t resident = LeanProblem::ResidentBlocks(lean.heads_per_task, lean.in_pieces);
  lean.workers = std::min(tasks * tiles, resident * step.stream().gpu().multiprocessors());

  Stream::Division division = Divide(step.stream(), tasks, tiles, lean.workers);
  Tensor partials =
      step.Temporary(DataType::kFloat32, {division.slots, lean.heads_per_task, problem.value_size + kPartialExtras});
  lean.parts = reinterpret_cast<const LeanDivision::Part*>(division.parts.raw());
  lean.first_parts = reinterpret_cast<const int64_t*>(division.first_parts.raw());
  lean.arrivals = reinterpret_cast<unsigned long long*>(division.arrivals.raw());
  lean.partials = partials.data<float>();
  step.stream().Start(lean);
}

AttentionProblem ProblemOf(const AttentionTask& task) {
  const Tensor& query = task.query;
  const int64_t size = query.dim(3), keys = task.key.dim(2);
  const Shape scores = {query.dim(0), query.dim(1), query.dim(2), keys};
  return {.type = query.type(),
          .mask_type = task.mask.type(),
          .batch = query.dim(0),
          .heads = query.dim(1),
          .key_heads = task.key.dim(1),
          .queries = query.dim(2),
          .keys = keys,
          .head_size = size,
          .value_size = task.value.dim(3),
          .query = HeadsOf(task.query),
          .key = HeadsOf(task.key),
          .value = HeadsOf(task.value),
          .mask = task.mask ? HeadsOf(task.mask.BroadcastTo(scores)) : Heads(),
          .scale = task.scale.value_or(1 / std::sqrt(static_cast<float>(std::max<int64_t>(size, 1)))),
          .softcap = task.softcap,
          .keys_before = std::min(task.keys_before, kWidestWindow),
          .keys_after = std::min(task.keys_after, kWidestWindow),
          .offset = task.offset,
          .offsets = task.offsets ? task.offsets.data<int64_t>() : nullptr,
          .key_counts = task.key_counts ? task.key_counts.data<int64_t>() : nullptr,
          .zero_when_all_masked = task.zero_when_all_masked,
          .zero_when_nan = task.zero_when_nan};
}

}  // namespace

Heads HeadsOf(const Tensor& tensor) {
  const Shape& strides = tensor.strides();
  const auto piece = static_cast<int64_t>(kPieceBytes / SizeOf(tensor.type()));
  return {const_cast<std::byte*>(tensor.raw()), strides[0], strides[1], strides[2], strides[3],
          LiesInPacks(tensor, 3, piece)};
}

Tensor InGroups(const Tensor& x, int64_t key_heads) {
  return x.ViewAs({x.dim(0), key_heads, x.dim(1) / key_heads, x.dim(2), x.dim(3)});
}

Tensor AttentionWeights(const Step& step, const AttentionTask& task) {
  const AttentionProblem problem = ProblemOf(task);
  const auto grouped = [&](const Tensor& x) { return InGroups(x, problem.key_heads); };
  const Shape shape = {problem.batch, problem.heads, problem.queries, problem.keys};
  const Tensor products = step.Temporary(DataType::kFloat32, shape);
  Tensor weights = step.Temporary(problem.type, shape);
  Multiply(step, grouped(task.query), grouped(task.key.Permuted(Shape{0, 1, 3, 2})), grouped(products));
  step.stream().Start(WeightsProblem{problem, products.data<float>(), weights.raw()});
  return weights;
}

Tensor Attend(const Step& step, AttentionTask task) {
  const Tensor& query = task.query;
  // The query is rounded as the keys have been, since widening a cache would cost more than all the rest.
  if (const DataType type = query.type(); type != task.key.type()) {
    task.query = Converted(step.stream(), query, task.key.type());
    return Converted(step.stream(), Attend(step, task), type);
  }
  Tensor output =
      step.Temporary(query.type(), {query.dim(0), query.dim(1), query.dim(2), task.value.dim(3)}, kTokensOutermost);
  if (output.size() == 0) return output;
  if (task.mask && IsInteger(task.mask.type())) task.mask = Converted(step.stream(), task.mask, DataType::kFloat32);
  AttentionProblem problem = ProblemOf(task);
  problem.output = HeadsOf(output);
  const auto grouped = [&](const Tensor& x) { return InGroups(x, problem.key_heads); };
  const Kernel kernel = Choose(step.settings(), problem);
  if (step.settings().names_attention_kernels) {
    constexpr std::string_view kNames[] = {"MATH", "FLASH_ATTENTION", "LEAN_ATTENTION"};
    os::WriteToStandardError(Format("{}: SdpaKernel={}\n", step.label(), kNames[static_cast<int>(kernel)]));
  }
  switch (kernel) {
    case Kernel::kMath:
      Multiply(step, grouped(AttentionWeights(step, task)), grouped(task.value), grouped(output));
      break;
    case Kernel::kFlash: step.stream().Start(FlashProblem{problem}); break;
    case Kernel::kLean: AttendLeanly(step, problem); break;
  }
  return output;
}

Tensor ExtendCache(Step& step, size_t past, const Tensor& fresh, size_t present) {
  if (!step.Has(past)) {
    step.Set(present, fresh);
    return fresh;
  }
  const int64_t before = step.In(past).dim(2), count = fresh.dim(2);
  const Tensor whole = step.Wants(present) ? step.Out(present)
                                           : step.Temporary(step.In(past).type(),
                                                            {fresh.dim(0), fresh.dim(1), before + count, fresh.dim(3)});
  Copy(step.stream(), step.In(past), whole.Sliced(2, 0, before));
  Copy(step.stream(), fresh, whole.Sliced(2, before, count));
  return whole;
}

Tensor Rotate(const Step& step, const Tensor& x, int64_t pairs, bool interleaved, const Tensor& cosines,
              const Tensor& sines) {
  Tensor y = step.Temporary(x.type(), x.shape(), kTokensOutermost);
  if (y.size() == 0) return y;
  const auto spread = [&](const Tensor& angles) {
    return Converted(step.stream(), angles, x.type()).BroadcastTo({x.dim(0), x.dim(1), x.dim(2), angles.dim(-1)});
  };
  const Tensor all_cosines = spread(cosines), all_sines = spread(sines);
  step.stream().Start(RotationProblem{x.type(), x.dim(0), x.dim(1), x.dim(2), x.dim(3), pairs, interleaved,
                                      cosines.dim(-1) - pairs, HeadsOf(x), HeadsOf(all_cosines), HeadsOf(all_sines),
                                      HeadsOf(y)});
  return y;
}

Tensor AnglesAt(const Step& step, const Tensor& table, const Tensor& positions) {
  Tensor angles = step.Temporary(table.type(), {positions.dim(0), 1, positions.dim(1), table.dim(1)});
  const FaultSite site = step.Watch([](const Fault& fault, Quoted) {
    Refuse("position {} is outside the {} rows of cos_cache and sin_cache", fault.value, fault.limit);
  });
  GatherInto(step.stream(), table, 0, positions, false, site, angles);
  return angles;
}

Tensor PositionsFrom(const Step& step, const Tensor& firsts, int64_t tokens) {
  Stream& stream = step.stream();
  Tensor column = Reshaped(stream, Converted(stream, firsts, DataType::kInt64), {firsts.size(), 1});
  return tokens == 1 ? column : Map(stream, ScalarOp::kAdd, {column, CountTo(stream, tokens)});
}

}  // namespace ortolan::cuda
