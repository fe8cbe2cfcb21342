#include "ops/ml/list_reader.h"

#include "ops/ml/tables.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// The runs of a dozen lists fit in the second-level cache together.
constexpr size_t kRunItems = 2048;
// So that an index fits in 32 bits.
constexpr size_t kMostItems = 1 << 28;

}  // namespace

template <class T>
ListReader<T>::ListReader(const Attributes& attributes, const std::string& name, size_t size)
    : name_(name), cursor_(attributes, name), size_(size) {
  ReadRun();
}

template <class T>
size_t ListReader<T>::SkipAll() {
  while (!done()) ReadRun();
  return read_;
}

template <class T>
void ListReader<T>::ReadRun() {
  run_ = Take();
  next_ = 0;
  if (size_ == kAnySize || (read_ <= size_ && (read_ == size_ || !done()))) return;
  while (!Take().empty()) continue;
  Refuse("{} has {} elements, but needs {}", Quoted{name_}, read_, size_);
}

template <class T>
std::vector<T> ListReader<T>::Take() {
  const Attributes part = cursor_.Take(kRunItems);
  std::vector<T> run;
  if constexpr (std::is_same_v<T, int64_t>) {
    run = part.Ints(name_);
  } else if constexpr (std::is_same_v<T, std::string>) {
    run = part.Strings(name_);
  } else if (const Tensor numbers = FirstList(part, {name_})) {
    run = ToDoubles(numbers);
  }
  read_ += run.size();
  Require(read_ <= kMostItems, "{} has more than {} elements", Quoted{name_}, kMostItems);
  return run;
}

template class ListReader<int64_t>;
template class ListReader<double>;
template class ListReader<std::string>;

}  // namespace ortolan
