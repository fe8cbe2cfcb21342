# Sources are found by folder, so a new file needs no entry here.
file(GLOB base CONFIGURE_DEPENDS base/*.cc)
file(GLOB_RECURSE layers CONFIGURE_DEPENDS
     tensor/*.cc graph/*.cc onnx/*.cc ops/*.cc passes/*.cc runtime/*.cc providers/cpu/*.cc providers/plugin/*.cc
     session/*.cc)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cc)
file(GLOB kernels_for_each_isa CONFIGURE_DEPENDS kernels/isa/*.cc)
if(WIN32)
  file(GLOB system CONFIGURE_DEPENDS base/windows/*.cc)
else()
  file(GLOB system CONFIGURE_DEPENDS base/posix/*.cc)
endif()

include(../cmake/families.cmake)
ortolan_list_families(families.cc ${layers})

find_package(Threads REQUIRED)

add_library(ortolan_core STATIC ${base} ${system} ${kernels} ${layers} ${CMAKE_CURRENT_BINARY_DIR}/families.cc)
add_library(ortolan::ortolan ALIAS ortolan_core)
ortolan_reject_static_destructors(ortolan_core)
target_compile_features(ortolan_core PUBLIC cxx_std_20)
target_include_directories(ortolan_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(ortolan_core PRIVATE $<$<BOOL:${WIN32}>:NOMINMAX>)
target_link_libraries(ortolan_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(ortolan_core PRIVATE <algorithm> <array> <atomic> <cmath> <cstring> <deque> <list> <memory>
                          <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>)

function(ortolan_add_isa name)
  add_library(ortolan_${name} OBJECT ${kernels_for_each_isa})
  target_include_directories(ortolan_${name} PRIVATE . include)
  target_compile_definitions(ortolan_${name} PRIVATE ORTOLAN_ISA=${name} ORTOLAN_ISA_HEADER="kernels/simd/${name}.h")
  target_compile_options(ortolan_${name} PRIVATE $<IF:$<BOOL:${ORTOLAN_SANITIZE}>,-O1,-O3> -ffp-contract=off ${ARGN})
  target_sources(ortolan_core PRIVATE $<TARGET_OBJECTS:ortolan_${name}>)
endfunction()

ortolan_add_isa(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  ortolan_add_isa(avx2 -march=x86-64-v3)
  ortolan_add_isa(avx512 -march=x86-64-v4 -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  ortolan_add_isa(neon)
endif()
