find_path(DOCTEST_INCLUDE_DIR doctest/doctest.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(core_tests ${sources})
target_precompile_headers(core_tests PRIVATE <algorithm> <cmath> <functional> <memory> <optional> <random> <span> <string>
                          <vector>)
target_include_directories(core_tests PRIVATE .)
target_include_directories(core_tests SYSTEM PRIVATE ${DOCTEST_INCLUDE_DIR})
target_compile_definitions(core_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(core_tests PRIVATE -O0)  # Optimising tests takes longer than running them.
target_link_libraries(core_tests PRIVATE ortolan_core)
