find_package(Python 3.10 REQUIRED
  COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})

# Sets `result` to a subfolder of an installed Python package, which is not imported.
function(softlight_package_folder result package subfolder)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}/${subfolder}" PARENT_SCOPE)
endfunction()

softlight_package_folder(in_nanobind nanobind cmake)
find_package(nanobind CONFIG REQUIRED HINTS ${in_nanobind})

set(SOFTLIGHT_DLPACK_DIR "" CACHE PATH "The folder that holds dlpack.h, version 1.3 or later")
softlight_package_folder(in_tvm_ffi tvm_ffi include/dlpack)
softlight_package_folder(in_torch torch include/ATen)
find_path(dlpack_folder dlpack.h HINTS ${SOFTLIGHT_DLPACK_DIR} ${in_tvm_ffi} ${in_torch}
  NO_DEFAULT_PATH NO_CACHE)
if(NOT dlpack_folder)
  message(FATAL_ERROR "dlpack.h was not found. Install apache-tvm-ffi or PyTorch 2.10 or later, "
                      "or set SOFTLIGHT_DLPACK_DIR to the folder that holds it.")
endif()

nanobind_add_module(softlight_python STABLE_ABI NOMINSIZE NB_DOMAIN softlight NB_SUPPRESS_WARNINGS
  extension/binder.cpp
  extension/bound_call.cpp
  extension/cupy.cpp
  extension/framework.cpp
  extension/module.cpp
  extension/numpy.cpp
  extension/options.cpp
  extension/shutdown.cpp
  extension/sparse.cpp
  extension/tables.cpp)
target_include_directories(softlight_python PRIVATE extension)
softlight_unity_build(softlight_python)
target_compile_options(softlight_python PRIVATE ${SOFTLIGHT_SHORT_COPIES})
set_target_properties(softlight_python PROPERTIES OUTPUT_NAME _core)
target_include_directories(softlight_python SYSTEM PRIVATE ${dlpack_folder})
target_link_libraries(softlight_python PRIVATE softlight_internal)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Keeps this copy of the library apart from a libsoftlight.so in the same process.
  target_link_options(softlight_python PRIVATE LINKER:--exclude-libs,ALL)
endif()
# See extension/shutdown.cpp.
foreach(name PyEval_RestoreThread PyGILState_Ensure PyImport_ImportModule PyObject_IsInstance
             PyObject_Vectorcall PyObject_VectorcallMethod)
  target_link_options(softlight_python PRIVATE LINKER:--wrap=${name})
endforeach()
foreach(part jax torch)
  add_subdirectory(extension/${part})
endforeach()
# A wheel's install prefix is the package's folder.
install(TARGETS softlight_python LIBRARY DESTINATION . COMPONENT python)

# The stubs of softlight._core. stubgen imports it from a package that holds nothing else, so that
# they name it in full. `make lint` reads them there.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/stubs/softlight)
file(CONFIGURE OUTPUT ${stubs}/__init__.py CONTENT "")
add_custom_command(TARGET softlight_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  $<TARGET_FILE:softlight_python> ${stubs}/$<TARGET_FILE_NAME:softlight_python>)
nanobind_add_stub(softlight_stubs MODULE softlight._core RECURSIVE DEPENDS softlight_python
  PYTHON_PATH ${stubs}/.. OUTPUT_PATH ${stubs} OUTPUT ${stubs}/_core/__init__.pyi)
install(DIRECTORY ${stubs}/_core DESTINATION . COMPONENT python)
