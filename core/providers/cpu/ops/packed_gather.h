#pragma once

#include <algorithm>
#include <string>

#include "graph/call.h"
#include "graph/patch.h"
#include "kernels/elementwise/convert.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/index/locators.h"
#include "ops/shape/rules.h"

namespace ortolan {

// Looks up the entries of a table that is packed as the columns of a product's weights. Its inputs are those weights
// and the indices.
template <class Layout>
class PackedGather final : public Operation {
 public:
  // Gather refuses an index that is out of range, and GatherBlockQuantized gives zeros for it.
  enum BadIndex : uint8_t { kRefuse, kGiveZeros };

  // Replaces the patch's root, whose inputs start with a table and the indices.
  static bool Replace(Patch& patch, const Operator& record, DataType type, Wire weights, BadIndex bad_index) {
    const int64_t size = AsPacked<Layout>(*weights.constant()).layout.depth;
    const auto* operation = new PackedGather(type, size, bad_index, patch.In(0).edge()->name);
    return patch.Replace(patch.Op(record, Share(operation), {weights, patch.In(1)}));
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    RequireIndices(io, 1);
    Dims shape = io.Shape(1);
    shape.push_back(size_);
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const override {
    const Context& context = call.context();
    const Packed<Layout> table = AsPacked<Layout>(call.In(0));
    const Tensor indices = Converted(context, call.In(1), DataType::kInt64);
    Tensor y = call.Out(0);
    const int64_t entries = table.layout.columns();
    const Scratch<float> entry(context, size_, context.threads());
    for (const int64_t index : indices.values<int64_t>()) {
      if (bad_index_ == kRefuse) Position(index, entries, {name_});
    }
    context.ParallelFor(indices.size(), 10 * static_cast<double>(size_), [&](Chunk chunk) {
      float* floats = entry.data(chunk.thread);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        if (const int64_t index = indices.data<int64_t>()[i]; index >= -entries && index < entries) {
          ReadColumn(table, index < 0 ? index + entries : index, floats);
        } else {
          std::fill_n(floats, size_, 0.0F);
        }
        ConvertRun(DataType::kFloat32, floats, type_, y.raw() + i * size_ * SizeOf(type_), size_);
      }
    });
  }

 private:
  PackedGather(DataType type, int64_t size, BadIndex bad_index, std::string name)
      : type_(type), size_(size), bad_index_(bad_index), name_(std::move(name)) {}

  DataType type_;
  int64_t size_;  // Of an entry.
  BadIndex bad_index_;
  std::string name_;  // Of the table in the model.
};

}  // namespace ortolan
