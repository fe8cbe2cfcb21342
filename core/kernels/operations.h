#pragma once

namespace ortolan {

// The multiplications and additions of a product whose loops have these lengths, for Context::Note.
template <class... Lengths>
constexpr double Operations(Lengths... lengths) {
  return (2.0 * ... * static_cast<double>(lengths));
}

}  // namespace ortolan
