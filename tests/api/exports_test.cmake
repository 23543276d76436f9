# The shared library exports the public API, all of it and nothing else.
#   cmake -DNM=<nm> -DLIBRARY=<file> -DHEADERS=<folder> -P <this>
cmake_minimum_required(VERSION 3.24)
execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[[(][^\n]*" "" table "${table}")
string(REGEX MATCHALL "[^ \n]+\n" exported "${table}")
# A class stands for its members.
list(TRANSFORM exported REPLACE "^(softlight::)?([A-Za-z_0-9]+).*" "\\2")
list(REMOVE_DUPLICATES exported)
list(SORT exported)

file(GLOB headers ${HEADERS}/*)
foreach(file ${headers})
  file(READ ${file} text)
  string(REGEX REPLACE "#define [^\n]*" "" text "${text}")
  string(REGEX MATCHALL "class SOFTLIGHT_API [A-Za-z]+|(SL|SOFTLIGHT)_API [^(;]+" found "${text}")
  list(TRANSFORM found REPLACE ".*[ *\n]" "")
  list(APPEND public ${found})
endforeach()
list(REMOVE_DUPLICATES public)
list(SORT public)

if(NOT exported STREQUAL public)
  message(FATAL_ERROR "exported: ${exported}\npublic: ${public}")
endif()
