# Builds the core alone, for pip (SKBUILD) and for npm (CMAKE_JS_VERSION).
cmake_minimum_required(VERSION 3.25)
file(STRINGS VERSION version LIMIT_COUNT 1)
project(ortolan VERSION ${version} LANGUAGES CXX)

option(ORTOLAN_PYTHON "Build the Python binding" ${SKBUILD})
option(ORTOLAN_NODE "Build the Node binding" OFF)
option(ORTOLAN_TESTS "Build the core's tests" OFF)
option(ORTOLAN_WERROR "Treat warnings as errors" OFF)
option(ORTOLAN_QUICK "Leave all but the kernels unoptimised, for a short edit loop" OFF)
set(ORTOLAN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(CMAKE_JS_VERSION)
  set(ORTOLAN_NODE ON)
  # cmake-js replaces the user's flags with definitions of its own, which would also defeat a compiler cache.
  set(CMAKE_CXX_FLAGS "$ENV{CXXFLAGS}")
endif()

include(cmake/compiler.cmake)
add_subdirectory(core)

if(ORTOLAN_PYTHON)
  add_subdirectory(bindings/python)
endif()
if(ORTOLAN_NODE)
  add_subdirectory(bindings/node)
endif()
if(ORTOLAN_TESTS)
  add_subdirectory(tests/core)
endif()
