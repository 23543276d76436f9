set(root ${PROJECT_SOURCE_DIR}/src)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${root}
  ${root}/core/maths/*.hpp ${root}/cuda/device/*.hpp ${root}/cuda/device/*.cuh
  ${root}/families/*/maths/*.hpp ${root}/families/*/device/*.hpp ${root}/families/*/device/*.cuh)
list(TRANSFORM headers PREPEND ${root}/ OUTPUT_VARIABLE header_files)

set(embed ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/headers.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${root} "-DHEADERS=${headers}" -DOUTPUT=${embedded} -P ${embed}
  DEPENDS ${header_files} ${embed}
  COMMENT "Embedding the device headers"
  VERBATIM)
# A rule is seen only by the targets of its own folder.
add_custom_target(softlight_embedded_headers DEPENDS ${embedded})
add_dependencies(softlight_internal softlight_embedded_headers)

target_sources(softlight_internal PRIVATE
  cache.cpp
  cache_entry.cpp
  compile_only.cpp
  compiler.cpp
  contexts.cpp
  driver.cpp
  dump.cpp
  failures.cpp
  nvrtc.cpp
  nvrtc_places.cpp
  prepare.cpp
  stand_in.cpp
  system_gpu.cpp
  system_kernel.cpp
  ${embedded})
