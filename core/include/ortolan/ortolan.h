#pragma once

// Ortolan's C++ API. Each class is a handle: copies are cheap and share what is behind them. Errors are ortolan::Error.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ortolan/data_type.h"
#include "ortolan/error.h"

namespace ortolan {

class Env;
class Session;
class Value;

// A reference to the threads and memory that sessions share. They are released with the last Environment or session,
// so give neither static storage.
class Environment {
 public:
  Environment();

 private:
  friend class InferenceSession;

  std::shared_ptr<Env> env_;
};

// A dense tensor, or what else a model takes or gives. A getter throws if the value is of another kind.
class Array {
 public:
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };

  // Shows the caller's elements without copying them, so they must outlive the array. Strings are std::string.
  template <class T>
  static Array View(const std::vector<T>& elements, const std::vector<int64_t>& shape) {
    return View(TypeOf<T>(), elements.data(), elements.size(), shape);
  }
  template <class T>
  static Array View(const std::vector<T>&& elements, const std::vector<int64_t>& shape) = delete;
  static Array View(DataType type, const void* elements, size_t count, const std::vector<int64_t>& shape);
  static Array Sequence(const std::vector<Array>& items);
  static Array Map(const Array& keys, const Array& values);

  Kind kind() const;

  DataType type() const;
  std::vector<int64_t> shape() const;
  size_t size() const;
  // Throws unless the elements are of that type.
  const void* data(DataType type) const;
  template <class T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(data(TypeOf<T>())), size()};
  }
  // The same, to write to. Only the tensors that a run has given allow that, and not those of a map.
  void* mutable_data(DataType type);
  template <class T>
  std::span<T> mutable_elements() {
    return {static_cast<T*>(mutable_data(TypeOf<T>())), size()};
  }

  // A sequence's items, or a map's keys and then its values.
  std::vector<Array> parts() const;

 private:
  friend class InferenceSession;

  explicit Array(const Value& value, bool writable = false);

  std::shared_ptr<const Value> value_;
  bool writable_;
};

struct LoadOptions {
  int threads = 0;  // 0 follows the CPU affinity and the cgroup's quota.
  bool optimize = true;
};

// A model, ready to run. Any number of threads may use it at once.
class InferenceSession {
 public:
  InferenceSession(const Environment& environment, const std::string& path, const LoadOptions& options = {});
  InferenceSession(const Environment& environment, std::span<const std::byte> model, const LoadOptions& options = {});

  // The inputs that a run must be given.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  // The outputs are the caller's, and may outlive the session. Setting `stop` from another thread ends the run.
  std::map<std::string, Array> Run(const std::map<std::string, Array>& inputs,
                                   const std::atomic<bool>* stop = nullptr) const;

 private:
  std::shared_ptr<const Session> session_;
};

}  // namespace ortolan
