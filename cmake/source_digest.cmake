# Writes SourceDigest(), a digest of the core's code. It is part of the key of cached weights, since two builds of one
# release number may pack them differently. Builds of the same code share a cache, whichever binding they are for.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${LIST} files)
  string(STRIP "${files}" files)
  set(digests "")
  foreach(file IN LISTS files)
    file(MD5 ${file} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(MD5 digest "${digests}")
  file(WRITE ${OUTPUT} "#include <string_view>
namespace ortolan {
std::string_view SourceDigest() { return \"${digest}\"; }
}
")
  return()
endif()

function(ortolan_digest_sources target)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cc *.h)
  list(FILTER files EXCLUDE REGEX "/core/providers/cuda/")
  list(APPEND files ${PROJECT_SOURCE_DIR}/VERSION ${PROJECT_SOURCE_DIR}/cmake/instruction_sets.cmake)
  set(list ${CMAKE_CURRENT_BINARY_DIR}/source_digest.txt)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cc)
  file(CONFIGURE OUTPUT ${list} CONTENT "@files@" @ONLY)
  add_custom_command(OUTPUT ${output} DEPENDS ${files} ${list} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DLIST=${list} -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
  set_property(SOURCE ${output} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
