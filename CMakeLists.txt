cmake_minimum_required(VERSION 3.18...3.31)
project(strideway LANGUAGES C)

option(STRIDEWAY_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla)
if(STRIDEWAY_WERROR)
  add_compile_options(-Werror)
endif()

find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS native/core/*.c native/core/*/*.c)
list(FILTER core_sources EXCLUDE REGEX "/isa_")
set(kernel_sources native/core/copy/isa_portable.c)
# On macOS a build can be for another processor than the machine's, as ARCHFLAGS asks.
set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
endif()
if(processor MATCHES ";")
  message(FATAL_ERROR "The kernels are built for one processor: set ARCHFLAGS to one -arch")
elseif(processor MATCHES "x86_64|AMD64|amd64")
  list(APPEND kernel_sources native/core/copy/isa_avx2.c)
  set_source_files_properties(native/core/copy/isa_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
elseif(processor MATCHES "aarch64|arm64")
  list(APPEND kernel_sources native/core/copy/isa_neon.c)
endif()

# Kept out of link-time optimisation, so that no vector instruction can leave its own file.
add_library(kernels OBJECT ${kernel_sources})
target_compile_options(kernels PRIVATE -fno-trapping-math)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS native/python/*.c)
  python_add_library(_core MODULE WITH_SOABI ${binding_sources} ${core_sources})
  target_link_libraries(_core PRIVATE kernels Threads::Threads ${CMAKE_DL_LIBS} Python::NumPy)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT has_ipo)
  set_target_properties(_core PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${has_ipo})

  # The conformance kit judges the core too, so it shares no code with it.
  python_add_library(_native MODULE WITH_SOABI native/conformance.c)

  if(SKBUILD_STATE STREQUAL "editable")
    # Beside the Python files, so that `cmake --build` is all that a C edit needs.
    set(package ${PROJECT_SOURCE_DIR}/src/strideway)
    set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}/conformance)
  else()
    install(TARGETS _core DESTINATION strideway)
    install(TARGETS _native DESTINATION strideway/conformance)
  endif()
else()
  add_library(core STATIC ${core_sources})
  target_include_directories(core INTERFACE native)
  target_link_libraries(core PUBLIC kernels Threads::Threads ${CMAKE_DL_LIBS} m)
  enable_testing()
  add_subdirectory(native/tests)
endif()
