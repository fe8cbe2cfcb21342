#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  static char verify[] = "ORTOLAN_VERIFY=1";
  putenv(verify);  // NOLINT(concurrency-mt-unsafe): no other thread exists yet.
  return doctest::Context(argc, argv).run();
}
