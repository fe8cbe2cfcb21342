# The CUDA provider's own sources, built against an emulation. The folders are laid out as an installed package's are,
# so that the provider finds the emulation as it would find cuBLAS in NVIDIA's wheel.

file(GLOB sources CONFIGURE_DEPENDS emulation/*.cc)
add_library(cuda_emulation SHARED EXCLUDE_FROM_ALL ${sources})
file(STRINGS ${ORTOLAN_CUDA_HEADERS}/cuda_runtime_api.h version REGEX "^#define CUDART_VERSION")
string(REGEX MATCH "[0-9][0-9]" major "${version}")
set(wheel $<IF:$<VERSION_LESS:${major},13>,cublas,cu${major}>)
set_target_properties(cuda_emulation PROPERTIES OUTPUT_NAME cublas SOVERSION ${major} CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvidia/${wheel}/lib)
target_include_directories(cuda_emulation PRIVATE ${PROJECT_SOURCE_DIR}/core ${PROJECT_SOURCE_DIR}/core/include)
target_include_directories(cuda_emulation SYSTEM PRIVATE ${ORTOLAN_CUDA_HEADERS})
target_compile_options(cuda_emulation PRIVATE -O1 -Wno-unknown-pragmas)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/core/providers/cuda/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
ortolan_add_cuda_library(ortolan_cuda_emulated ${CMAKE_CURRENT_BINARY_DIR}/ortolan EXCLUDE_FROM_ALL ${kernels})
target_link_libraries(ortolan_cuda_emulated PRIVATE cuda_emulation)
# A kernel reads a few elements at once through a type of their own, which nvcc allows.
target_compile_options(ortolan_cuda_emulated PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/emulation/device.h -O0
                       -fno-strict-aliasing -Wno-unknown-pragmas)
