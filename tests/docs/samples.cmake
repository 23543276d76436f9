# Sets `result` to a page's samples in one language as one program, or to nothing if it has none.
#
# The samples are the body of `main`, in order, and their includes move above it. Each opens a scope
# within the one before, so it may use the earlier names or declare them again. A comment that starts
# with "not run", on the line above a sample, leaves that sample out.
function(program_of_samples result page language)
  file(READ ${page} text)
  set(fence "\n```${language}\n")
  string(LENGTH "${fence}" fence_length)
  foreach(part before includes body closing)
    set(${part} "")
  endforeach()

  string(FIND "${text}" "${fence}" start)
  while(start GREATER_EQUAL 0)
    math(EXPR start "${start} + ${fence_length}")
    string(SUBSTRING "${text}" 0 ${start} prose)
    string(SUBSTRING "${text}" ${start} -1 text)
    string(APPEND before "${prose}")
    if(NOT prose MATCHES "\n<!-- not run[^\n]*${fence}$")
      string(FIND "${text}" "\n```\n" end)
      string(SUBSTRING "${text}" 0 ${end} sample)
      string(REGEX MATCHALL "#include [^\n]*\n" its_includes "${sample}")
      string(APPEND includes ${its_includes})
      string(REGEX REPLACE "#include [^\n]*" "" sample "${sample}")

      # So that the compiler's messages point into the page.
      string(REGEX REPLACE "[^\n]+" "" line_ends "\n${before}")
      string(LENGTH "${line_ends}" line)
      string(APPEND body "{\n#line ${line} \"${page}\"\n${sample}\n")
      string(APPEND closing "}")
    endif()
    string(FIND "${text}" "${fence}" start)
  endwhile()

  if(body STREQUAL "")
    set(${result} "" PARENT_SCOPE)
    return()
  endif()
  # In C++ a failed call throws. In C it fails the test too, though a sample may drop its status.
  if(language STREQUAL c)
    string(APPEND includes "#include <stdio.h>\n")
    string(APPEND closing "\nfputs(sl_last_error(), stderr);\nreturn *sl_last_error() != 0;")
  endif()
  set(${result} "${includes}int main(void) {\n${body}${closing}\n}\n" PARENT_SCOPE)
endfunction()
