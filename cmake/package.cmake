# What `cmake --install` puts in place for find_package(ortolan).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/ortolan)
set_target_properties(ortolan_core PROPERTIES OUTPUT_NAME ortolan)
set(library ortolan_core)

if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(library ortolan_shared)
  if(ORTOLAN_FOR_SIZE)
    ortolan_add_api_library(ortolan_shared OFF core/session/saving/absent.cc)
    target_link_options(ortolan_shared PRIVATE $<$<CXX_COMPILER_ID:GNU>:-flto-partition=one>)
    target_link_options(ortolan_shared PRIVATE LINKER:-z,noseparate-code)  # Saves padding the segments to pages.
  else()
    ortolan_add_api_library(ortolan_shared ON)
  endif()
  set_target_properties(ortolan_shared PROPERTIES OUTPUT_NAME ortolan)
  target_compile_features(ortolan_shared PUBLIC cxx_std_20)
  target_include_directories(ortolan_shared INTERFACE $<INSTALL_INTERFACE:include>)
  target_link_options(ortolan_shared PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/shared_library.map)
endif()

set_target_properties(${library} PROPERTIES EXPORT_NAME ortolan)
install(TARGETS ${library} EXPORT ortolan)
install(DIRECTORY core/include/ DESTINATION include)
install(EXPORT ortolan NAMESPACE ortolan:: FILE ortolan-targets.cmake DESTINATION ${folder})

file(CONFIGURE OUTPUT ortolan-config.cmake CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ortolan-targets.cmake)
]] @ONLY)
# A program written against one release works with every later one.
write_basic_package_version_file(ortolan-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ortolan-config.cmake ${PROJECT_BINARY_DIR}/ortolan-config-version.cmake
        DESTINATION ${folder})
