#pragma once

#include <cstring>

#include "base/memory/lasting_heap.h"
#include "base/threads/context.h"
#include "graph/weight_loader.h"
#include "kernels/gemm/packed.h"
#include "tensor/tensor.h"

namespace ortolan {

// Packed weights are a tensor of bytes, so that a node can take them as a constant input and sessions can share them:
//
//     | layout | zeros up to a multiple of kAlignment | the layout.bytes() bytes that Pack writes |
//
// Nothing in it is a pointer, so the bytes mean the same at any address.
template <class Layout>
inline constexpr size_t kPackedHeaderBytes = (sizeof(Layout) + kAlignment - 1) / kAlignment * kAlignment;

// Has the layout already, and leaves the bytes from PackedData on to be written.
template <class Layout>
Tensor AllocatePacked(const Context& context, const Layout& layout) {
  const int64_t bytes = CheckedAdd(kPackedHeaderBytes<Layout>, layout.bytes());
  Tensor packed(DataType::kUint8, {bytes}, Outliving(context).memory());
  std::memset(packed.raw(), 0, kPackedHeaderBytes<Layout>);
  std::memcpy(packed.raw(), &layout, sizeof layout);
  return packed;
}

template <class Layout>
std::byte* PackedData(Tensor& packed) {
  return packed.raw() + kPackedHeaderBytes<Layout>;
}

// Gives packed weights whose data `fill` writes, as MadeOnce does. The source and the layout must alone decide them.
template <class Layout>
Tensor PackedOnce(const Context& context, Recipe source, const Layout& layout, FunctionRef<void(std::byte* to)> fill) {
  source.step.append(reinterpret_cast<const char*>(&layout), sizeof layout);
  const auto pack = [&] {
    Tensor packed = AllocatePacked(context, layout);
    fill(PackedData<Layout>(packed));
    return packed;
  };
  return MadeOnce(source, pack, layout.bytes());
}

// A view of packed weights with a layout of this type.
template <class Layout>
Packed<Layout> AsPacked(const Tensor& packed) {
  Packed<Layout> view = {{}, packed.raw() + kPackedHeaderBytes<Layout>};
  std::memcpy(&view.layout, packed.raw(), sizeof(Layout));
  return view;
}

// Replaces subnormal numbers in the constant weights or biases of a product by zero, if they are far below the rounding
// error of the largest value. Weight decay leaves such numbers in dead channels, and Intel's processors take a hundred
// cycles to multiply by one. Gives the tensor itself if there is nothing to change. If the weights are a piece of
// others, the largest value is that of the `whole`.
Tensor WithoutSubnormals(const Context& context, const Tensor& weights, const Tensor& whole = {});

}  // namespace ortolan
