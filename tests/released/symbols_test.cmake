# The shared library still exports every symbol of a release. A C++ one holds its parameters' types.
#   cmake -DNM=<nm> -DLIBRARY=<file> -DSYMBOLS=<file> -P <this>
cmake_minimum_required(VERSION 3.24)
execute_process(COMMAND ${NM} --dynamic --defined-only --format=posix ${LIBRARY}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[ @][^\n]*\n" ";" exported "${table}")
file(STRINGS ${SYMBOLS} lost)
list(REMOVE_ITEM lost ${exported})
if(lost)
  message(FATAL_ERROR "no longer exported: ${lost}")
endif()
