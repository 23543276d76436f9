# A stand-in for one of NVIDIA's libraries, under its file name, in a folder beside the tests.
function(softlight_mock target source folder name version)
  add_library(${target} SHARED ${source})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SUFFIX .so.${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/mocks/${folder})
  add_dependencies(jit_test ${target})
endfunction()

softlight_test(jit_test SOURCES
  cache_test.cpp
  compiler_test.cpp
  contexts_test.cpp
  diagnostics_test.cpp
  install_test.cpp
  launch_test.cpp
  prepare_test.cpp
  prototypes_test.cpp
  sandbox.cpp
  streams_test.cpp
  workspace_test.cpp)

softlight_mock(mock_driver mock_driver.cpp . cuda 1)
softlight_mock(mock_nvrtc12 mock_nvrtc.cpp wheel12/nvidia/cuda_nvrtc/lib nvrtc 12)
softlight_mock(mock_nvrtc13 mock_nvrtc.cpp wheel13/nvidia/cu13/lib nvrtc 13)
target_compile_definitions(mock_nvrtc12 PRIVATE MOCK_MAJOR=12 MOCK_MINOR=4)
target_compile_definitions(mock_nvrtc13 PRIVATE MOCK_MAJOR=13 MOCK_MINOR=0)

find_path(SOFTLIGHT_CUDA_INCLUDE cudaTypedefs.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include
  DOC "Headers of CUDA 12 or newer, to check our own declarations against")
if(SOFTLIGHT_CUDA_INCLUDE AND EXISTS ${SOFTLIGHT_CUDA_INCLUDE}/nvrtc.h)
  target_include_directories(jit_test SYSTEM PRIVATE ${SOFTLIGHT_CUDA_INCLUDE})
  set_source_files_properties(prototypes_test.cpp PROPERTIES
    COMPILE_DEFINITIONS SOFTLIGHT_CUDA_INCLUDE="${SOFTLIGHT_CUDA_INCLUDE}")
endif()
