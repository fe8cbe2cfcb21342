# cmake -DFOLDER=F -P choose.cmake: for each F/NAME.config, writes the operators that a build would have to F/NAME.built.
cmake_minimum_required(VERSION 3.25)
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
include("${root}cmake/minimal.cmake")

file(GLOB configs "${FOLDER}/*.config")
foreach(ORTOLAN_OPS_CONFIG IN LISTS configs)
  ortolan_list_omissions(built "${FOLDER}")
  cmake_path(REPLACE_EXTENSION ORTOLAN_OPS_CONFIG .built OUTPUT_VARIABLE output)
  file(WRITE "${output}" "${built}")
endforeach()
