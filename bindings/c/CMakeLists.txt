# onnxruntime's C API over the session API. The Python and Node bindings link the table too, because libraries of custom
# operators call back into it.
file(GLOB sources CONFIGURE_DEPENDS table/*.cc values/*.cc session/*.cc custom_operators/*.cc)
add_library(ortolan_c_table STATIC EXCLUDE_FROM_ALL ${sources})
ortolan_compile_by_folder(ortolan_c_table ${sources})
ortolan_reject_static_destructors(ortolan_c_table)
target_include_directories(ortolan_c_table PUBLIC ${PROJECT_SOURCE_DIR}/bindings)
target_compile_definitions(ortolan_c_table PRIVATE ORTOLAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(ortolan_c_table PUBLIC ortolan_core)

if(NOT ORTOLAN_C)
  return()
endif()

# A client asks for the symbol version of the release that it was linked with. The linker accepts a symbol without a
# version for it, provided that the library defines that version. So each release, past or future, gets an empty one.
set(script "VERS_1.0.0 { local: _Z*; };\n")
foreach(minor RANGE 1 63)
  foreach(patch RANGE 7)
    string(APPEND script "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${script}")
set(versions LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map)

# It is never unmapped, so that dlclose cannot take its code away from the threads of a session that is still alive.
add_library(ortolan_c SHARED loading/exports.cc)
set_target_properties(ortolan_c PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1)
target_link_libraries(ortolan_c PRIVATE ortolan_c_table)
target_link_options(ortolan_c PRIVATE ${versions} LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
if(NOT ORTOLAN_SANITIZE)
  # libgcc stays shared, since a custom operator may throw an exception with that copy.
  target_link_options(ortolan_c PRIVATE -static-libstdc++ LINKER:--no-undefined)
endif()

if(NOT SKBUILD)
  # In a folder of its own, so that installing never replaces a real onnxruntime. Before 1.19, clients needed a name with
  # the whole version.
  file(STRINGS loading/other_names.txt other_names)
  install(TARGETS ortolan_c LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ortolan)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links)
  foreach(name IN LISTS other_names)
    file(CREATE_LINK libonnxruntime.so.1 ${CMAKE_CURRENT_BINARY_DIR}/links/${name} SYMBOLIC)
  endforeach()
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/ortolan)
endif()

if(NOT ORTOLAN_PYTHON)
  return()
endif()

# The Python package holds the library, the one that `ortolan exec` needs, and the forwarder in two places: beside the
# library, and where onnxruntime-genai looks for it.
add_library(ortolan_redirect MODULE loading/redirect.cc)
target_compile_options(ortolan_redirect PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(ortolan_redirect PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc LINKER:--as-needed)
target_link_libraries(ortolan_redirect PRIVATE ${CMAKE_DL_LIBS})

add_library(ortolan_forwarder SHARED loading/exports.cc)
set_target_properties(ortolan_forwarder PROPERTIES OUTPUT_NAME onnxruntime BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "$ORIGIN;$ORIGIN/../..")
target_compile_definitions(ortolan_forwarder PRIVATE ORTOLAN_FORWARDER)
target_include_directories(ortolan_forwarder PRIVATE ${PROJECT_SOURCE_DIR}/bindings)
target_link_libraries(ortolan_forwarder PRIVATE ortolan_c)
target_link_options(ortolan_forwarder PRIVATE ${versions} LINKER:--as-needed)

add_dependencies(_core ortolan_c ortolan_redirect ortolan_forwarder)
if(SKBUILD)
  install(TARGETS ortolan_c ortolan_redirect ortolan_forwarder LIBRARY DESTINATION ortolan COMPONENT python)
  install(TARGETS ortolan_forwarder LIBRARY DESTINATION ortolan/_onnxruntime/capi COMPONENT python)
else()
  set(package ${PROJECT_BINARY_DIR}/python/ortolan)
  set_target_properties(ortolan_c ortolan_redirect ortolan_forwarder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package}/_onnxruntime/capi)
  file(CREATE_LINK ../../libonnxruntime.so ${package}/_onnxruntime/capi/libonnxruntime.so SYMBOLIC)
endif()
