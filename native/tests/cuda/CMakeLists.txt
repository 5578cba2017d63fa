# These run on the simulated driver, whose path is their first argument.
set(simulated ${PROJECT_SOURCE_DIR}/tests/copy/cuda)
include_directories(../.. .. ${simulated})

add_library(driver_calls OBJECT ${simulated}/simulated_driver.c)
function(add_driver name)
  add_library(${name} MODULE ${simulated}/simulated_kernels.c)
  target_link_libraries(${name} PRIVATE driver_calls)
  target_compile_options(${name} PRIVATE -O1 -fno-strict-aliasing)
endfunction()
add_driver(simulated_driver)

add_library(trees OBJECT simulation.c trees.c)
foreach(name casts engine fences transfers)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE trees core kernels)
  add_test(NAME ${name} COMMAND test_${name} $<TARGET_FILE:simulated_driver>)
endforeach()
