#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/threads/context.h"
#include "graph/call.h"
#include "runtime/program.h"

namespace ortolan {

struct Profile;

// The executor: what one thread needs to run a program, kept between runs so that a run allocates little.
class Frame {
 public:
  explicit Frame(const Program& program);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  // Takes `inputs`; `captures` follow them, and are shared. After an exception the frame must be destroyed, before
  // the context's memory is. `profile` may be null.
  void Run(const Context& context, Profile* profile, std::span<Value> inputs, std::span<const Call::Input> captures,
           std::span<Value> outputs);

 private:
  class Stage;
  class BodyFrame;

  const Program& program_;
  std::vector<Value> slots_;
  std::vector<Stage> stages_;
};

}  // namespace ortolan
