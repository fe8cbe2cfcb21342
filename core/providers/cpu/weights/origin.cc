#include "providers/cpu/weights/origin.h"

#include <algorithm>

#include "base/cpu/cpu.h"
#include "base/cpu/subnormals.h"
#include "graph/weight_loader.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "tensor/deferred.h"

namespace ortolan {
namespace {

// An outline has this fraction of the slices, which tells the layers of a model apart.
constexpr int64_t kOutlinedFraction = 256;

bool Overlaps(const Origin::Trace& trace, int64_t first, int64_t end) {
  const auto after = trace.pieces.lower_bound(end);
  return after != trace.pieces.begin() && std::prev(after)->second.end > first;
}

}  // namespace

Origin::Origin(const Context& context, const KeyedHash& hash, const Recipe& recipe) : context_(context), hash_(hash) {
  Digester outline;
  outline.Add(static_cast<int64_t>(ActiveIsa())).Add(SubnormalMode::Current().bits);
  const auto add = [&](std::string_view kind, const Fingerprint& fingerprint) {
    outline.Add(kind).Add(fingerprint.bytes).Add(fingerprint.arrangement);
  };
  recipe.AddTo(outline, [&](const Tensor& tensor) {
    if (const Slicer* slicer = WeightLoader::SlicerOf(tensor)) {
      sliced_.push_back(tensor);
      add("slices", FingerprintOfSlices(tensor, 0, CeilDivide(slicer->slices, kOutlinedFraction)));
      outline.Add(tensor.strides()).Add(slicer->slices).Add(slicer->stride);
    } else if (tensor.type() == DataType::kString) {
      const Tensor dense = Dense(context, tensor);
      for (const std::string& text : dense.values<std::string>()) outline.Add(text);
    } else {
      add("whole", FingerprintOf(tensor));
    }
  });
  outline_ = outline.bytes();
}

Tensor Origin::Record(FunctionRef<Tensor()> make, std::vector<Trace>& traces) const {
  traces.resize(sliced_.size());
  const Tensor made = WatchSlices(make, [&](const Tensor& tensor, int64_t first, int64_t count, const Tensor& values) {
    for (size_t i = 0; i < sliced_.size(); ++i) {
      if (&sliced_[i].buffer() != &tensor.buffer() || count == 0 || Overlaps(traces[i], first, first + count)) continue;
      traces[i].pieces[first] = {first + count, FingerprintOf(values)};
    }
  });
  for (size_t i = 0; i < sliced_.size(); ++i) Complete(sliced_[i], traces[i]);
  return made;
}

// The maker may have read some slices before it was watched, or on another thread.
void Origin::Complete(const Tensor& tensor, Trace& trace) const {
  const Slicer* slicer = WeightLoader::SlicerOf(tensor);
  if (slicer == nullptr) {
    trace = {.whole = FingerprintOf(tensor.buffer().deferred()->Get())};
    return;
  }
  // The pieces are short, since the maker may hold one of its own while they are compared.
  const WeightLoader& loader = *WeightLoader::Of({&tensor, 1});
  const int64_t slices = slicer->slices;
  const int64_t length = CeilDivide(PieceLength(loader, slices, WeightLoader::LargestSource({&tensor, 1})), 4);
  for (int64_t first = 0; first < slices; first = trace.pieces[first].end) {
    const auto next = trace.pieces.lower_bound(first);
    const int64_t end = std::min(first + length, next != trace.pieces.end() ? next->first : slices);
    if (end > first) trace.pieces[first] = {end, FingerprintOfSlices(tensor, first, end)};
  }
}

bool Origin::Matches(const std::vector<Trace>& traces) const {
  return std::ranges::equal(sliced_, traces, [&](const Tensor& tensor, const Trace& trace) {
    if (trace.pieces.empty()) return FingerprintOf(tensor.buffer().deferred()->Get()) == trace.whole;
    return std::ranges::all_of(trace.pieces, [&](const auto& entry) {
      const auto& [first, piece] = entry;
      return WeightLoader::SlicerOf(tensor) != nullptr &&
             FingerprintOfSlices(tensor, first, piece.end) == piece.fingerprint;
    });
  });
}

Origin::Fingerprint Origin::FingerprintOf(const Tensor& values) const {
  const Tensor dense = values.DenseOrder() ? values : Dense(context_, values);
  const std::string arrangement = Digester().Add(dense.shape()).Add(dense.strides()).bytes();
  return {hash_.Of({dense.raw(), dense.bytes()}, context_), hash_.Of(std::as_bytes(std::span(arrangement)))};
}

Origin::Fingerprint Origin::FingerprintOfSlices(const Tensor& tensor, int64_t first, int64_t end) const {
  return FingerprintOf(WeightLoader::SlicerOf(tensor)->make(context_, first, end - first));
}

}  // namespace ortolan
