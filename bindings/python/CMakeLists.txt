find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

if(NOT SKBUILD)
  set(keep_symbols NOSTRIP)
endif()
file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
# A domain of its own shares no state, such as the setting for leak warnings, with other nanobind modules.
nanobind_add_module(_core FREE_THREADED NB_DOMAIN ortolan NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${keep_symbols}
                    ${sources})
ortolan_compile_by_folder(_core ${sources})
ortolan_reject_static_destructors(_core)
target_link_libraries(_core PRIVATE ortolan_c_table ortolan_core Python::NumPy)
target_compile_definitions(_core PRIVATE ORTOLAN_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # libgcc stays shared: Python ends a daemon thread by unwinding it with that copy, and two unwinders do not mix.
    target_link_options(_core PRIVATE -static-libstdc++
                        LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
  endif()
  install(TARGETS _core LIBRARY DESTINATION ortolan COMPONENT python)
  return()
endif()

# BUILD_DIR/python/ortolan can be imported. It links to the sources, so that editing those needs no build.
set(package ${PROJECT_BINARY_DIR}/python/ortolan)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ortolan ortolan/*)
# The C library adds a file to _onnxruntime, which must therefore be a real folder.
file(GLOB inner CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ortolan ortolan/_onnxruntime/*)
list(APPEND entries ${inner})
list(FILTER entries EXCLUDE REGEX "(__pycache__|_onnxruntime)$")
if(IS_SYMLINK ${package}/_onnxruntime)
  file(REMOVE ${package}/_onnxruntime)
endif()
file(MAKE_DIRECTORY ${package}/_onnxruntime)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ortolan/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# PyTorch finds the backend through the distribution's entry point, as pyproject.toml declares it.
set(distribution ${PROJECT_BINARY_DIR}/python/ortolan-${PROJECT_VERSION}.dist-info)
file(WRITE ${distribution}/METADATA "Metadata-Version: 2.1\nName: ortolan\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${distribution}/entry_points.txt "[torch_dynamo_backends]\nortolan = ortolan.training:backend\n")
