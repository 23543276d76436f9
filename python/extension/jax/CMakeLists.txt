# A release of JAX refuses handlers that were built on the headers of a later one.
set(SOFTLIGHT_XLA_DIR "" CACHE PATH "The folder that holds xla/ffi/api/c_api.h, from jaxlib 0.10 on")
softlight_package_folder(in_jaxlib jaxlib include)
find_path(xla_folder xla/ffi/api/c_api.h
  HINTS ${SOFTLIGHT_XLA_DIR} ENV SOFTLIGHT_XLA_DIR ${in_jaxlib} NO_DEFAULT_PATH NO_CACHE)

if(xla_folder)
  target_sources(softlight_python PRIVATE batch.cpp runtime.cpp xla.cpp)
  target_include_directories(softlight_python SYSTEM PRIVATE ${xla_folder})
  target_compile_definitions(softlight_python PRIVATE SOFTLIGHT_HAS_XLA)
else()
  message(WARNING "XLA's headers were not found, so this build will refuse JAX arrays. "
                  "Install jaxlib, or set SOFTLIGHT_XLA_DIR to its include folder.")
endif()
