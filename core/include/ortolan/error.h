#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace ortolan {

enum class ErrorCode : uint8_t {
  kFail,
  kInvalidArgument,  // An input or an option is wrong.
  kNoSuchFile,
  kInvalidProtobuf,  // The bytes are not an ONNX model.
  kInvalidGraph,     // They are, but the model contradicts itself or passes a limit.
  kNotImplemented,
  kOutOfMemory,
  kStopped,  // The caller asked for the call to end.
};

// The base of every exception that Ortolan throws. Each layer that it passes adds where it happened.
class Error : public std::exception {
 public:
  Error(ErrorCode code, std::string message) : code_(code), message_(std::move(message)) {}

  ErrorCode code() const noexcept { return code_; }
  const std::string& message() const noexcept { return message_; }
  const char* what() const noexcept override { return message_.c_str(); }

  void AddContext(std::string_view where) { message_.insert(0, ": ").insert(0, where); }

 private:
  ErrorCode code_;
  std::string message_;
};

// A provider is missing or has failed, so the CPU might succeed in its place.
class ProviderError : public Error {
 public:
  explicit ProviderError(std::string message) : Error(ErrorCode::kFail, std::move(message)) {}
};

// A profile could not be written. Bindings turn the system's `errno` into their language's own error.
class FileError : public Error {
 public:
  FileError(int number, std::string message) : Error(ErrorCode::kFail, std::move(message)), number_(number) {}

  int number() const noexcept { return number_; }

 private:
  int number_;
};

}  // namespace ortolan
