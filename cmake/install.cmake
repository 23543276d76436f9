# The shared library, its headers and the package for find_package(softlight).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/softlight)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME softlight)

# A wheel cannot hold a symbolic link, so there -lsoftlight finds a linker script.
if(SKBUILD)
  set(skip_link NAMELINK_SKIP)
  set(script ${PROJECT_BINARY_DIR}/wheel/libsoftlight.so)
  file(CONFIGURE OUTPUT ${script} CONTENT "INPUT(libsoftlight.so.${PROJECT_VERSION_MAJOR})\n")
  install(FILES ${script} TYPE LIB)
endif()
install(TARGETS softlight EXPORT softlight
  LIBRARY ${skip_link} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/softlight DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT softlight NAMESPACE softlight:: FILE softlight-targets.cmake
  DESTINATION ${package_folder})

write_basic_package_version_file(${PROJECT_BINARY_DIR}/softlight-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES
  ${CMAKE_CURRENT_LIST_DIR}/softlight-config.cmake
  ${PROJECT_BINARY_DIR}/softlight-config-version.cmake
  DESTINATION ${package_folder})
