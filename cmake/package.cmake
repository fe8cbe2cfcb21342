# What `cmake --install` puts in place for find_package(ortolan).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/ortolan)
set_target_properties(ortolan_core PROPERTIES EXPORT_NAME ortolan OUTPUT_NAME ortolan)
install(TARGETS ortolan_core EXPORT ortolan)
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
