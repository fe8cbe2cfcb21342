# On its own: cmake -S . -B build -DORTOLAN_INCLUDE=FOLDER_WITH_ortolan/provider.h && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(sample_provider CXX)

set(ORTOLAN_INCLUDE ${CMAKE_CURRENT_SOURCE_DIR}/../../core/include CACHE PATH "The folder that holds ortolan/provider.h")

add_library(sample_provider MODULE provider.cc)
target_compile_features(sample_provider PRIVATE cxx_std_20)
target_include_directories(sample_provider PRIVATE ${ORTOLAN_INCLUDE})
set_target_properties(sample_provider PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Linux never unloads a library that has one of gcc's unique symbols.
target_compile_options(sample_provider PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
