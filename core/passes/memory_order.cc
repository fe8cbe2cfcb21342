#include "passes/memory_order.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

namespace ortolan {
namespace {

double GuessBytes(const Edge& edge) {
  constexpr double kUnknownSize = 32;
  if (edge.constant || !edge.info.shape || edge.info.type == DataType::kUnknown) return 0;
  auto bytes = static_cast<double>(SizeOf(edge.info.type));
  for (const Dim& size : *edge.info.shape) bytes *= size.known() ? static_cast<double>(size.value()) : kUnknownSize;
  return bytes;
}

class Scheduler {
 public:
  explicit Scheduler(Graph& graph) : graph_(graph) {
    std::optional<size_t> last_effect;
    for (Node& node : graph.nodes) {
      const size_t index = tasks_.size();
      Add(node);
      if (!node.record->traits.impure && !node.record->traits.dynamic) continue;
      if (last_effect) Follow(*last_effect, index);
      last_effect = index;
    }
    for (const Edge* output : graph.outputs()) BlockOf(output).kept = true;
    for (size_t index = tasks_.size(); index-- > 0;) {
      Task& task = tasks_[index];
      task.final = std::ranges::all_of(task.followers, [&](size_t follower) {
        return tasks_[follower].final && tasks_[follower].node->record->traits.view;
      });
    }
  }

  void Run() {
    for (size_t index = 0; index < tasks_.size(); ++index) Queue(index);
    while (!ready_.empty()) {
      const size_t index = ready_.extract(ready_.begin()).value().second;
      Task& task = tasks_[index];
      graph_.MoveToEnd(*task.node);
      for (Block* block : task.reads) {
        block->readers.erase(index);
        if (block->readers.size() == 1) Queue(*block->readers.begin());
      }
      for (const size_t follower : task.followers) {
        --tasks_[follower].waits;
        Queue(follower);
      }
    }
  }

 private:
  enum Urgency : uint8_t { kNow, kInTurn, kLast };

  // The memory of a value and of its views.
  struct Block {
    double bytes;
    std::set<size_t> readers;  // The tasks that have yet to read it.
    bool kept = false;
  };
  struct Task {
    Node* node;
    std::set<Block*> reads;
    std::vector<size_t> followers;
    double takes = 0;
    size_t waits = 0;
    bool final = false;  // Nothing but views lies between it and the graph's outputs.
    Urgency urgency = kInTurn;
  };

  Block& BlockOf(const Edge* edge) {
    Block*& block = block_of_[edge];
    if (block == nullptr) block = &blocks_.emplace_back(Block{GuessBytes(*edge)});
    return *block;
  }

  void Follow(size_t earlier, size_t later) {
    tasks_[earlier].followers.push_back(later);
    ++tasks_[later].waits;
  }

  void Add(Node& node) {
    const size_t index = index_of_[&node] = tasks_.size();
    Task& task = tasks_.emplace_back(Task{&node});
    for (const Edge* input : node.inputs) {
      if (input == nullptr) continue;
      task.reads.insert(&BlockOf(input));
      BlockOf(input).readers.insert(index);
      if (input->producer() != nullptr) Follow(index_of_.at(input->producer()), index);
    }
    for (const Edge* output : node.outputs) {
      if (output == nullptr || output->readers().empty()) continue;
      if (node.record->traits.view) {
        block_of_[output] = &BlockOf(node.In(0));
      } else {
        task.takes += BlockOf(output).bytes;
      }
    }
  }

  // Puts a task among the ready ones, if it is one, at the urgency that it has now.
  void Queue(size_t index) {
    Task& task = tasks_[index];
    if (task.waits > 0) return;
    double reads = 0, frees = 0;
    for (const Block* block : task.reads) {
      reads += block->bytes;
      if (!block->kept && block->readers.size() == 1) frees += block->bytes;
    }
    ready_.erase({task.urgency, index});
    task.urgency = task.takes <= frees ? kNow : task.final && task.takes > reads ? kLast : kInTurn;
    ready_.emplace(task.urgency, index);
  }

  Graph& graph_;
  std::vector<Task> tasks_;
  std::deque<Block> blocks_;
  std::unordered_map<const Edge*, Block*> block_of_;
  std::unordered_map<const Node*, size_t> index_of_;
  std::set<std::pair<Urgency, size_t>> ready_;
};

}  // namespace

void OrderForMemory(Graph& graph) { Scheduler(graph).Run(); }

}  // namespace ortolan
