#pragma once

// Checks the arguments that a signature cannot describe, and fills the buffers that callers pass. `what` names an
// argument in the error.

#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <string>

#include "c/table/signature.h"
#include "c/table/status.h"

namespace ortolan::capi {

template <class T>
T* NotNull(T* pointer, const char* what) {
  if (pointer == nullptr) Refuse(std::string(what) + " is null");
  return pointer;
}

// An array, which may be null if it is empty.
template <class T>
std::span<T> Items(T* first, size_t count, const char* what) {
  return {count > 0 ? NotNull(first, what) : first, count};
}

// An array of pointers, none of which may be null.
template <class T>
std::span<T> Pointers(T* first, size_t count, const char* what) {
  const std::span<T> pointers = Items(first, count, what);
  if (std::ranges::count(pointers, nullptr) > 0) Refuse(std::string(what) + " has an item that is null");
  return pointers;
}

inline size_t CheckedIndex(size_t index, size_t count, const char* what) {
  if (index >= count) {
    Refuse("there is no " + std::string(what) + " " + std::to_string(index) + ", since their number is " +
           std::to_string(count));
  }
  return index;
}

template <class Range>
auto& At(Range&& range, size_t index, const char* what) {
  return range[CheckedIndex(index, std::size(range), what)];
}

// Throws unless a caller's buffer with room for `room` items can take `needed`.
inline void RequireRoom(size_t room, size_t needed) {
  if (room < needed) Refuse("the buffer has room for " + std::to_string(room) + " of " + std::to_string(needed));
}

// Callers ask twice. A null buffer only asks for the size, which is also set if the buffer is too small.
template <class T>
void CopyOut(std::span<const T> items, T* buffer, size_t& size) {
  const size_t room = size;
  size = items.size();
  if (buffer == nullptr) return;
  RequireRoom(room, size);
  std::ranges::copy(items, buffer);
}

// The size counts the null character at the end.
inline void CopyOut(const std::string& text, char* buffer, size_t& size) {
  CopyOut<char>({text.c_str(), text.size() + 1}, buffer, size);
}

inline std::map<std::string, std::string> Pairs(Texts keys, Texts values, size_t count) {
  Pointers(keys, count, "the list of keys");
  Pointers(values, count, "the list of values");
  std::map<std::string, std::string> pairs;
  for (size_t i = 0; i < count; ++i) pairs[keys[i]] = values[i];
  return pairs;
}

}  // namespace ortolan::capi
