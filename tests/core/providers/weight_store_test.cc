#include "providers/cpu/weights/weight_store.h"

#include <doctest/doctest.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

namespace ortolan {
namespace {

class CountingHeap final : public Allocator {
 public:
  std::atomic<int> blocks = 0;

  void* Allocate(size_t bytes) override {
    ++blocks;
    return Heap().Allocate(bytes);
  }
  void Free(void* block, size_t bytes) noexcept override {
    --blocks;
    Heap().Free(block, bytes);
  }
};

constexpr int64_t kWeightBytes = 100'001;

Tensor ZerosExceptAt(int64_t position, Allocator& memory = Heap()) {
  Tensor weights(DataType::kUint8, {kWeightBytes}, memory);
  std::memset(weights.raw(), 0, kWeightBytes);
  weights.data<uint8_t>()[position] = 1;
  return weights;
}

TEST_CASE("equal weights are held once, until their last user goes") {
  CountingHeap memory;
  auto store = std::make_unique<WeightStore>();
  Tensor first = store->Intern({}, ZerosExceptAt(7, memory));
  Tensor second = store->Intern({}, ZerosExceptAt(7, memory).Reinterpreted(DataType::kInt8).ViewAs({1, kWeightBytes}));
  CHECK((first.raw() == second.raw()));
  CHECK((second.type() == DataType::kInt8 && second.rank() == 2));
  CHECK(memory.blocks == 1);
  first = {};
  CHECK(memory.blocks == 1);
  CHECK_FALSE(second.Exclusive());
  second = {};
  CHECK(memory.blocks == 0);

  first = store->Intern({}, ZerosExceptAt(7, memory));
  store.reset();
  CHECK(Identical(first, ZerosExceptAt(7)));
}

TEST_CASE("weights that differ in any one byte are kept apart") {
  WeightStore store;
  std::vector<Tensor> held;
  for (int64_t position = kWeightBytes - 1; position >= 0; position -= 1000) {
    held.push_back(store.Intern({}, ZerosExceptAt(position)));
    CHECK(Identical(held.back(), ZerosExceptAt(position)));
  }
}

// A load of one deferred tensor, which has a one among zeros.
struct LoadOfOne {
  static constexpr int64_t kBytes = 1 << 20;

  LoadOfOne(WeightStore& store, int64_t position) : keeper(store, context) {
    const auto read = [position](const Context& /*context*/, int64_t first, int64_t count) {
      Tensor part(DataType::kUint8, {count});
      for (int64_t i = 0; i < count; ++i) part.data<uint8_t>()[i] = first + i == position ? 1 : 0;
      return part;
    };
    const auto read_all = [read](const Context& later) { return read(later, 0, kBytes); };
    source = loader.Defer(DataType::kUint8, {kBytes}, {"read"}, read_all, {kBytes, 1, read});
  }

  Context context;
  SharingKeeper keeper;
  WeightLoader loader = {context, context, keeper};
  Tensor source;
};

TEST_CASE("weights are made once for each source, however little of it their maker reads") {
  constexpr int64_t kBytes = LoadOfOne::kBytes;
  const std::function<void(const Tensor&)> readers[] = {
      [](const Tensor& /*source*/) {}, [](const Tensor& source) { source.raw(); },
      [](const Tensor& source) { ReadSlices(source, 0, 0, kBytes); },
      [](const Tensor& source) {
        for (const int64_t first : {500'000, 100'000, 550'000, 450'000, 100'000}) ReadSlices(source, 0, first, 90'000);
      }};
  const int64_t positions[] = {0, 99'999, 100'000, 190'000, 499'999, 590'000, kBytes - 1};
  for (const auto& read : readers) {
    WeightStore store;
    std::vector<Tensor> held;
    size_t made = 0;
    const auto load = [&](int64_t position) {
      const LoadOfOne one(store, position);
      const Tensor weights = MadeOnce({"note the position", nullptr, {one.source}}, [&] {
        ++made;
        read(one.source);
        return Tensor::Scalar(position);
      });
      CHECK(*weights.data<int64_t>() == position);
      return weights;
    };
    for (int round = 0; round < 2; ++round) {
      for (const int64_t position : positions) held.push_back(load(position));
    }
    CHECK(made == std::size(positions));
    held.clear();
    load(0);
    CHECK(made == std::size(positions) + 1);
  }
}

TEST_CASE("concurrent loads end with one copy of each weight") {
  constexpr int kThreads = 4, kWeights = 10;
  CountingHeap memory;
  WeightStore store;
  for (int round = 0; round < 5; ++round) {
    std::vector<Tensor> held(kThreads * kWeights);
    std::vector<std::thread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (int i = 0; i < kWeights; ++i)
          held[thread * kWeights + i] = store.Intern({}, ZerosExceptAt(20 * i, memory));
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(memory.blocks == kWeights);
    for (int i = 0; i < kThreads * kWeights; ++i) CHECK(held[i].data<uint8_t>()[20 * (i % kWeights)] == 1);
  }
}

}  // namespace
}  // namespace ortolan
