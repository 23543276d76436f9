# Installs the build, moves the result, and builds and runs the examples against it.
#   cmake -DSOURCE=<dir> -DBUILD=<dir> -DWORK=<dir> -DCONFIG=<type> -DOPTIONS=<-D...> -P <this>
function(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGV} failed:\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(build source name)
  run(${CMAKE_COMMAND} -S ${source} -B ${WORK}/${name} -DCMAKE_PREFIX_PATH=${WORK}/moved ${OPTIONS})
  run(${CMAKE_COMMAND} --build ${WORK}/${name})
endfunction()

function(expect_output program expected)
  run(${WORK}/${program})
  if(NOT output STREQUAL expected)
    message(FATAL_ERROR "${program} printed\n${output}instead of\n${expected}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
run(${CMAKE_COMMAND} --install ${BUILD} --config ${CONFIG} --component softlight --prefix ${WORK}/prefix)
file(RENAME ${WORK}/prefix ${WORK}/moved)

build(${SOURCE}/examples examples)
build(${SOURCE}/tests/api/c_project c_project)
foreach(project examples c_project)
  expect_output(${project}/softmax_example
    "0.1863 0.3072 0.5065  logsumexp 2.1803\n0.1065 0.1065 0.7870  logsumexp 2.2395\n")
endforeach()
expect_output(examples/gradient_example
  "loss 2.2218\ngradient 0.0450 0.1224 -0.1674 -0.4912 0.0088 0.4823\n")
string(CONCAT both_ranks
  "loss 1.3959, gradient 0.0401 0.1089 -0.2039 0.0070 0.0070 0.3825\n"
  "loss 1.3959, gradient 0.0147 0.0401 0.0518 -0.4482\n")
expect_output(examples/sharded_loss_example "${both_ranks}")
file(REMOVE_RECURSE ${WORK})
