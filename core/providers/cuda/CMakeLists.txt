# The CUDA provider, a library of its own. nvcc compiles the kernels and nothing else, so CMake's CUDA language, which
# needs a whole toolkit, is not used: NVIDIA's wheels are enough.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "The CUDA provider is built on Linux only.")
endif()

if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*(f'{p}/cu13' for p in nvidia.__path__), sep=';')"
                  OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_program(ORTOLAN_NVCC nvcc HINTS ${wheels} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT ORTOLAN_NVCC)
  message(FATAL_ERROR "The CUDA provider needs nvcc: put it on PATH, or set CUDA_HOME.")
endif()
# The program may be a wrapper, so it is asked where it lives.
execute_process(COMMAND ${ORTOLAN_NVCC} --dryrun -c none.cu ERROR_VARIABLE plan COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "TOP=([^\n]*)" _ "${plan}")
cmake_path(SET toolkit NORMALIZE "${CMAKE_MATCH_1}")
find_path(ORTOLAN_CUDA_HEADERS cuda_runtime_api.h HINTS ${toolkit}/include REQUIRED)
find_library(ORTOLAN_CUDA_RUNTIME libcudart_static.a HINTS ${toolkit}/lib64 ${toolkit}/lib REQUIRED)

file(GLOB host CONFIGURE_DEPENDS *.cc ops/*.cc runtime/*.cc)
add_library(ortolan_cuda_host OBJECT EXCLUDE_FROM_ALL ${host})
ortolan_compile_by_folder(ortolan_cuda_host ${host})
target_include_directories(ortolan_cuda_host SYSTEM PUBLIC ${ORTOLAN_CUDA_HEADERS})
target_link_libraries(ortolan_cuda_host PUBLIC ortolan_core)
target_precompile_headers(ortolan_cuda_host PRIVATE <algorithm> <cuda_runtime_api.h> <list> <memory> <optional> <span>
                          <string> <unordered_map> <variant> <vector>)

# Makes the library from the host code and some form of the kernels.
function(ortolan_add_cuda_library name folder)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ortolan_cuda LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(${name} PRIVATE ortolan_cuda_host)
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
endfunction()

# Machine code for Turing, Ampere and Hopper, and PTX that the driver compiles for what is newer.
set(ORTOLAN_CUDA_CODE "arch=compute_75,code=sm_75;arch=compute_80,code=sm_80;arch=compute_90,code=[sm_90,compute_90]"
    CACHE STRING "What nvcc generates, as values of -gencode")
list(TRANSFORM ORTOLAN_CUDA_CODE PREPEND -gencode= OUTPUT_VARIABLE architectures)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel FILENAME name)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${kernel} DEPFILE ${name}.d COMMENT "Compiling ${name}" VERBATIM
                     COMMAND ${ORTOLAN_NVCC} -std=c++20 -O2 ${architectures} -ccbin ${CMAKE_CXX_COMPILER}
                             -Xcompiler=-fPIC,-fvisibility=hidden --expt-relaxed-constexpr
                             -I${PROJECT_SOURCE_DIR}/core -I${PROJECT_SOURCE_DIR}/core/include
                             -MD -MF ${name}.d -c ${kernel} -o ${name}.o)
  list(APPEND objects ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endforeach()

ortolan_add_cuda_library(ortolan_cuda ${PROJECT_BINARY_DIR}/cuda ${objects})
# With the static runtime it loads on any machine, and can say that there is no driver.
target_link_libraries(ortolan_cuda PRIVATE ${ORTOLAN_CUDA_RUNTIME} ${CMAKE_DL_LIBS} rt)
if(SKBUILD OR CMAKE_JS_VERSION)
  target_link_options(ortolan_cuda PRIVATE -static-libstdc++ -s)
endif()

# A binding looks for it in its own folder.
if(SKBUILD)
  add_dependencies(_core ortolan_cuda)
  install(TARGETS ortolan_cuda LIBRARY DESTINATION ortolan COMPONENT python)
elseif(CMAKE_JS_VERSION)
  get_directory_property(addon_folder DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/node DEFINITION addon_folder)
  set_target_properties(ortolan_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${addon_folder})
endif()
