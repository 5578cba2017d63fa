add_library(scenario OBJECT scenario.c)
target_link_libraries(scenario PUBLIC core)

foreach(name copy memory threads)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE scenario core kernels)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

if(CMAKE_C_FLAGS MATCHES "fuzzer")
  add_executable(fuzz fuzz.c)
  target_link_libraries(fuzz PRIVATE scenario core kernels)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
