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

# The same tests on the PTX, in one build: the compiler's work on the kernels is tested too.
if(CMAKE_C_FLAGS MATCHES "SW_POSIX_ONLY")
  set(ptx ${PROJECT_SOURCE_DIR}/native/core/cuda/kernels/ptx.inc)
  set(translated ${CMAKE_CURRENT_BINARY_DIR}/ptx.h)
  add_custom_command(OUTPUT ${translated} DEPENDS ptx_to_c.py ${ptx}
                     COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/ptx_to_c.py ${ptx} ${translated})
  add_driver(ptx_driver)
  target_sources(ptx_driver PRIVATE ${translated})
  target_compile_definitions(ptx_driver PRIVATE KERNELS="${translated}")
  target_compile_options(ptx_driver PRIVATE -w -fwrapv)
  add_test(NAME ptx COMMAND test_engine $<TARGET_FILE:ptx_driver>)
endif()

# Each of these puts a fault into a copy of a file, and passes only if a test then finds it.
function(spoil name file right wrong)
  set(path ${PROJECT_SOURCE_DIR}/native/core/cuda/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REPLACE "${right}" "${wrong}" spoiled "${text}")
  if(spoiled STREQUAL text)
    message(FATAL_ERROR "${file} no longer has the text that ${name} replaces")
  endif()
  file(GENERATE OUTPUT ${name}.c CONTENT "${spoiled}")
endfunction()

function(expect_failure name says program driver)
  target_include_directories(${name} PRIVATE ../../core/cuda ../../core/cuda/kernels)
  target_compile_options(${name} PRIVATE -w)
  add_test(NAME ${name} COMMAND sh -c "$<TARGET_FILE:${program}> $<TARGET_FILE:${driver}> || true")
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${says}")
endfunction()

# A spoiled file of the core comes before the library's.
function(spoil_core name file right wrong test says)
  spoil(${name} ${file} "${right}" "${wrong}")
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.c test_${test}.c)
  target_link_libraries(${name} PRIVATE trees core kernels)
  expect_failure(${name} "${says}" ${name} simulated_driver)
endfunction()

if(CMAKE_C_FLAGS MATCHES "sanitize=thread")
  spoil_core(slot_reused_at_once ring.c "if (overlaps &&" "if (false &&" transfers
             "differs from the host engine|found != DIFFERENT") # whichever comparison is first
elseif(CMAKE_C_FLAGS MATCHES "SW_POSIX_ONLY")
  spoil_core(buffer_shared_at_once ring.c "if (!used->uses_buffer)" "if (true)" transfers
             "test_transfers.c:[0-9]+: .*contents")
  spoil_core(misaligned_wide_load tasks.c "lanes_at(bits.from," "lanes_at(0," engine
             "misaligned address")
  spoil(no_barrier kernels/kernels.cu "BARRIER()" "")
  add_driver(no_barrier)
  target_compile_definitions(no_barrier PRIVATE KERNELS="${CMAKE_CURRENT_BINARY_DIR}/no_barrier.c")
  expect_failure(no_barrier "`tiles` kernel gave wrong values" test_engine no_barrier)
endif()
