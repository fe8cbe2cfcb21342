#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/attributes.h"
#include "onnx/attribute_lists.h"

namespace ortolan {

// Gives the items of a list in an attribute one by one, and holds only a few thousand. T is int64_t, std::string, or
// double for numbers of any type. A missing list is empty.
template <class T>
class ListReader {
 public:
  static constexpr size_t kAnySize = SIZE_MAX;

  // Throws, now or later, unless the list has this size.
  ListReader(const Attributes& attributes, const std::string& name, size_t size = kAnySize);

  const std::string& name() const { return name_; }
  bool done() const { return next_ == run_.size(); }
  T Next() {
    Require(!done(), "{} has changed during the load", Quoted{name_});
    T item = std::move(run_[next_++]);
    if (done()) ReadRun();
    return item;
  }
  // Returns the size of the list.
  size_t SkipAll();

 private:
  void ReadRun();
  std::vector<T> Take();

  std::string name_;
  onnx::ListCursor cursor_;
  size_t size_, read_ = 0;
  std::vector<T> run_;
  size_t next_ = 0;
};

}  // namespace ortolan
