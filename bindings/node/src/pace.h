#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace ortolan::node {

// Learns whether a session's runs take less time than handing them to a thread would. Any thread may use it, and a
// race costs no more than a wrong guess.
class Pace {
 public:
  bool IsQuickFor(int64_t input_elements) const { return debt_ == 0 && input_elements <= largest_quick_input_; }

  // A slow run takes as many quick ones to make up for as would have fitted in it. So wrong guesses hold the event loop
  // up for no longer than the right ones do.
  void Record(int64_t input_elements, std::chrono::nanoseconds duration) {
    if (duration > kQuick) {
      debt_ += duration / kQuick;
      return;
    }
    debt_ = std::max<int64_t>(debt_ - 1, 0);
    largest_quick_input_ = std::max<int64_t>(largest_quick_input_, input_elements);
  }

 private:
  static constexpr std::chrono::microseconds kQuick{50};

  std::atomic<int64_t> debt_ = 0, largest_quick_input_ = -1;
};

}  // namespace ortolan::node
