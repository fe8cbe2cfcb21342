# The CUDA provider's own sources, built against an emulation. The folders are laid out as an installed package's are,
# so that the provider finds the emulation as it would find cuBLAS and cuDNN in NVIDIA's wheels.

function(ortolan_add_emulation target name version)
  add_library(${target} SHARED EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version} CXX_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvidia/cu13/lib)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/core ${PROJECT_SOURCE_DIR}/core/include)
  target_include_directories(${target} SYSTEM PRIVATE ${ORTOLAN_CUDA_HEADERS})
  target_compile_options(${target} PRIVATE -O1 -Wno-unknown-pragmas)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS emulation/*.cc)
list(FILTER sources EXCLUDE REGEX "nvml[.]cc$")
ortolan_add_emulation(cuda_emulation cublas 13 ${sources})
ortolan_add_emulation(nvml_emulation nvidia-ml 1 emulation/nvml.cc)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvidia/cudnn/lib)
file(CREATE_LINK ../../cu13/lib/libcublas.so.13 ${CMAKE_CURRENT_BINARY_DIR}/nvidia/cudnn/lib/libcudnn.so.9 SYMBOLIC)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/core/providers/cuda/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
ortolan_add_cuda_library(ortolan_cuda_emulated ${CMAKE_CURRENT_BINARY_DIR}/ortolan EXCLUDE_FROM_ALL ${kernels})
# The provider asks the system for NVML by name, and so gets the one that is loaded already.
target_link_libraries(ortolan_cuda_emulated PRIVATE cuda_emulation -Wl,--no-as-needed nvml_emulation)
# A kernel reads a few elements at once through a type of their own, which nvcc allows.
target_compile_options(ortolan_cuda_emulated PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/emulation/device.h -O0
                       -fno-strict-aliasing -Wno-unknown-pragmas)
