#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace ortolan {

// A vector that holds its first few elements in place, so that shapes cost no allocation.
template <class T, size_t kInPlace = 6>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): the union's member must stay unconstructed.
  explicit SmallVector(size_t count, const T& value = T()) : SmallVector() { resize(count, value); }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    append(first, last);
  }
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { Steal(other); }
  ~SmallVector() { Release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    clear();
    append(other.begin(), other.end());
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    Release();
    Steal(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_t capacity) {
    if (capacity > capacity_) Grow(capacity);
  }
  void push_back(T item) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_++, std::move(item));
  }
  template <std::forward_iterator Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size_ + std::distance(first, last));
    for (; first != last; ++first) std::construct_at(data_ + size_++, *first);
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void clear() {
    std::destroy_n(data_, size_);
    size_ = 0;
  }
  void resize(size_t count, T value = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    while (size_ < count) std::construct_at(data_ + size_++, value);
  }
  void insert(const T* position, T item) {
    const ptrdiff_t index = position - data_;
    push_back(std::move(item));
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(T* position) {
    std::move(position + 1, end(), position);
    pop_back();
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  [[gnu::noinline]] void Grow(size_t needed) {
    const size_t size = size_, capacity = std::max(needed, 2 * capacity_);
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move_n(data_, size, larger);
    Release();
    data_ = larger;
    size_ = size;
    capacity_ = capacity;
  }

  void Release() {
    clear();
    if (capacity_ > kInPlace) std::allocator<T>().deallocate(data_, capacity_);
    data_ = in_place_;
    capacity_ = kInPlace;
  }

  void Steal(SmallVector& other) {
    if (other.capacity_ > kInPlace) {
      data_ = std::exchange(other.data_, other.in_place_);
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, kInPlace);
    } else {
      for (T& item : other) std::construct_at(data_ + size_++, std::move(item));
      other.clear();
    }
  }

  union {
    T in_place_[kInPlace];
  };
  T* data_ = in_place_;
  size_t size_ = 0;
  size_t capacity_ = kInPlace;
};

}  // namespace ortolan
