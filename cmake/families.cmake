# Writes BuiltInFamilies(), which calls SomeThingsOps() for each file named some_things_ops.cc, unless a minimal build
# wants nothing of it.
function(ortolan_list_families output)
  set(declarations "")
  set(calls "")
  foreach(file ${ARGN})
    if(NOT file MATCHES "/([a-z0-9_]+_ops)\\.cc$")
      continue()
    endif()
    set(family ${CMAKE_MATCH_1})
    if(family IN_LIST ORTOLAN_FAMILIES_OFF)
      continue()
    endif()
    string(REPLACE "_" ";" words ${family})
    set(name "")
    foreach(word ${words})
      string(SUBSTRING ${word} 0 1 initial)
      string(SUBSTRING ${word} 1 -1 rest)
      string(TOUPPER ${initial} initial)
      string(APPEND name ${initial}${rest})
    endforeach()
    string(APPEND declarations "Operators ${name}();\n")
    string(APPEND calls "{\"${family}\", ${name}()}, ")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT [[
#include "ops/common/registry.h"
namespace ortolan {
@declarations@
std::vector<Family> BuiltInFamilies() { return {@calls@}; }
}
]] @ONLY)
endfunction()
