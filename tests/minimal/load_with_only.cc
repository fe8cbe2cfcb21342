// Loads models in a full build as a minimal one would, so that thousands of configs can be tried without compiling.
// Each line of the input is a model's path, a tab, and the operators to do without, with a space around each.
// Prints what goes otherwise than with all operators.

#include <iostream>
#include <string>

#include "base/error.h"
#include "ortolan/tools.h"

namespace ortolan {
namespace {

constinit std::string_view left_out;

// Each load draws new symbols, as s17.
std::string Unnumbered(std::string_view graph) {
  std::string text;
  for (const char letter : graph) {
    if (!text.ends_with('s') || letter < '0' || letter > '9') text += letter;
  }
  return text;
}

std::string Outcome(const Environment& env, const std::string& path, Optimization level, std::string_view without) {
  left_out = without;
  LoadOptions options;
  options.optimization = level;
  options.threads = 1;
  StopToken stop;
  try {
    return Unnumbered(DescribeGraph(env, {.path = path}, options, stop));
  } catch (const Error& error) {
    return Unnumbered(error.what());
  }
}

}  // namespace

// The linker then has no need of the core's own, in graph/built.cc.
std::string_view WhyLeftOut(std::string_view name) {
  return left_out.find(Format(" {} ", name)) == std::string_view::npos ? "" : "the test";
}

}  // namespace ortolan

int main() {
  using ortolan::Optimization;
  const ortolan::Environment env;
  for (std::string path, without; std::getline(std::cin, path, '\t') && std::getline(std::cin, without);) {
    for (const Optimization level : {Optimization::kNone, Optimization::kAll}) {
      const std::string full = ortolan::Outcome(env, path, level, ""),
                        cut = ortolan::Outcome(env, path, level, without);
      if (full == cut) continue;
      std::cout << path << ":\n" << cut << "\nin place of\n" << full << "\n\n";
      break;
    }
  }
}
