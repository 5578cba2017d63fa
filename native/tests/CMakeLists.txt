add_library(scenario OBJECT scenario.c permutation.c)
target_link_libraries(scenario PUBLIC core)

foreach(name copy memory threads)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE scenario core kernels)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

# A child cannot start threads under ThreadSanitizer or the emulator, and AddressSanitizer's malloc
# stays locked in it if another thread was in there.
set(forks_when_idle 1)
set(forks_while_busy 1)
if(CMAKE_C_FLAGS MATCHES "sanitize=thread" OR CMAKE_CROSSCOMPILING)
  set(forks_when_idle 0)
endif()
if(CMAKE_C_FLAGS MATCHES "sanitize" OR CMAKE_CROSSCOMPILING)
  set(forks_while_busy 0)
endif()
target_compile_definitions(test_threads PRIVATE FORKS_WHEN_IDLE=${forks_when_idle}
                                                FORKS_WHILE_BUSY=${forks_while_busy})

# A static program cannot open a library, and the fuzzer needs none.
if(NOT CMAKE_C_FLAGS MATCHES "-static|fuzzer")
  add_subdirectory(cuda)
endif()

if(CMAKE_C_FLAGS MATCHES "fuzzer")
  add_executable(fuzz fuzz.c)
  target_link_libraries(fuzz PRIVATE scenario core kernels)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
