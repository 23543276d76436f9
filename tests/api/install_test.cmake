# Builds and runs copies of users' projects against an installed softlight.
#   cmake -DSOURCE=<dir> -DWORK=<dir> [-DBUILD=<dir> -DCONFIG=<type>] -DOPTIONS=<-D...> -P <this>
# With BUILD, it installs that build and moves the result. Without, OPTIONS must name a package.
function(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGV} failed:\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(build source name)
  run(${CMAKE_COMMAND} -S ${WORK}/source/${source} -B ${WORK}/${name} ${OPTIONS})
  run(${CMAKE_COMMAND} --build ${WORK}/${name})
endfunction()

function(expect_output program expected)
  run(${WORK}/${program})
  if(NOT output STREQUAL expected)
    message(FATAL_ERROR "${program} printed\n${output}instead of\n${expected}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
if(BUILD)
  run(${CMAKE_COMMAND} --install ${BUILD} --config ${CONFIG} --component softlight --prefix ${WORK}/prefix)
  file(RENAME ${WORK}/prefix ${WORK}/moved)
  list(APPEND OPTIONS -DCMAKE_PREFIX_PATH=${WORK}/moved)
endif()
file(COPY ${SOURCE}/examples DESTINATION ${WORK}/source)
file(COPY ${SOURCE}/tests/api DESTINATION ${WORK}/source/tests)

build(examples examples)
build(tests/api/c_project c_project)
build(tests/api/cpp_project cpp_project)
expect_output(cpp_project/catch_error "in flight 1\nindex error\nin flight 0\n")
foreach(program examples/softmax_example c_project/softmax_example c_project/linked_by_name)
  expect_output(${program}
    "0.1863 0.3072 0.5065  logsumexp 2.1803\n0.1065 0.1065 0.7870  logsumexp 2.2395\n")
endforeach()
expect_output(examples/gradient_example
  "loss 2.2218\ngradient 0.0450 0.1224 -0.1674 -0.4912 0.0088 0.4823\n")
string(CONCAT both_ranks
  "loss 1.3959, gradient 0.0401 0.1089 -0.2039 0.0070 0.0070 0.3825\n"
  "loss 1.3959, gradient 0.0147 0.0401 0.0518 -0.4482\n")
expect_output(examples/sharded_loss_example "${both_ranks}")
file(REMOVE_RECURSE ${WORK})
