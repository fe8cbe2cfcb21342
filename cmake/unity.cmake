# Most of a small file's time goes on headers and on templates that its neighbours use too, so the files of a folder
# are compiled as one. What is private to a file must therefore have a name that is unique in its folder.

option(ORTOLAN_UNITY "Compile the files of each folder together" ON)

# For those of a target's sources that follow.
function(ortolan_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ORTOLAN_UNITY} UNITY_BUILD_MODE GROUP)
  # gcc takes an included file for a header, in which a private type would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_property(SOURCE "${file}" PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()
