target_sources(softlight_internal PRIVATE info.cpp)
set_source_files_properties(info.cpp TARGET_DIRECTORY softlight_internal
  PROPERTIES COMPILE_DEFINITIONS SOFTLIGHT_VERSION="${PROJECT_VERSION}")

# What users link: softlight_internal and the C ABI, with only the public API exported.
add_library(softlight SHARED arguments.cpp library.cpp status.cpp)
add_library(softlight::softlight ALIAS softlight)
target_link_libraries(softlight PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,softlight_internal>)
target_include_directories(softlight INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(softlight INTERFACE $<BUILD_INTERFACE:cxx_std_20>)
target_link_options(softlight PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(softlight PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  BUILD_RPATH_USE_ORIGIN ON
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
