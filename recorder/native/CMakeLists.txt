cmake_minimum_required(VERSION 3.18)
project(timeloom NONE)

option(TIMELOOM_WERROR "Treat warnings as errors" OFF)
set(TIMELOOM_SANITIZE "" CACHE STRING "Sanitizers for the libraries, as -fsanitize takes them")

# Recording needs Linux. Elsewhere the package installs without its C parts, to view and convert.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

enable_language(C)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TIMELOOM_WERROR}>:-Werror>)
find_package(Threads REQUIRED)

# The programs that load these libraries have no sanitizer's runtime of their own, so it must be shared.
function(sanitize target)
  target_compile_options(${target} PRIVATE -fsanitize=${TIMELOOM_SANITIZE} -fno-sanitize-recover=all
                         -fno-omit-frame-pointer)
  target_link_options(${target} PRIVATE -fsanitize=${TIMELOOM_SANITIZE}
                      $<$<C_COMPILER_ID:Clang>:-shared-libsan>)
endfunction()

# A library is made of all the C files in some folders.
function(library part)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(timeloom-${part} SHARED ${sources})
  target_link_libraries(timeloom-${part} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # Lazy binding would run the loader inside a hook, perhaps in a signal handler.
  target_link_options(timeloom-${part} PRIVATE -Wl,-z,now -Wl,-z,nodelete -Wl,--as-needed)
  if(TIMELOOM_SANITIZE)
    sanitize(timeloom-${part})
  endif()
  set(versions ${CMAKE_CURRENT_SOURCE_DIR}/${ARGV1}/${CMAKE_SYSTEM_PROCESSOR}.map)
  if(EXISTS ${versions})
    target_link_options(timeloom-${part} PRIVATE -Wl,--version-script=${versions})
  endif()
  install(TARGETS timeloom-${part} LIBRARY DESTINATION timeloom/lib COMPONENT ${part})
endfunction()

library(drain drain flight)
library(sampler sampler unwind cpython flight)
# Each library and each page costs every recorded process time, so all that is always preloaded is one library.
library(probe probe python cpython wrappers/mpi wrappers/openmp)
library(waits wrappers/waits)
library(heap wrappers/heap cpython)
target_link_options(timeloom-probe PRIVATE -Wl,-T,${CMAKE_CURRENT_SOURCE_DIR}/probe/layout.ld)

foreach(part probe waits heap)
  # probe/linking.c writes to their tables of imports. Exceptions and cancellation unwind through wrappers.
  target_link_options(timeloom-${part} PRIVATE -Wl,-z,norelro -Wl,-z,noseparate-code -Wl,-Bsymbolic-functions)
  target_compile_options(timeloom-${part} PRIVATE -fasynchronous-unwind-tables)
  if(NOT part STREQUAL probe)
    target_link_libraries(timeloom-${part} PRIVATE timeloom-probe)
    set_target_properties(timeloom-${part} PROPERTIES INSTALL_RPATH "$ORIGIN")
  endif()
endforeach()

# The heap's stacks are unwound with the sampler's reader of unwind tables.
target_sources(timeloom-heap PRIVATE unwind/cfi.c unwind/steps.c)

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TIMELOOM_PATCHES)
if(TIMELOOM_PATCHES)
  file(GLOB patching CONFIGURE_DEPENDS patch/*.c)
  target_sources(timeloom-probe PRIVATE ${patching} unwind/cfi.c unwind/steps.c)
  # See patch/patch.h. Nor may the compiler turn a loop into a call of libc.
  set_source_files_properties(${patching} probe/arguments.c probe/notes.c
                              probe/timer.c probe/transfers.c probe/tree.c
                              PROPERTIES COMPILE_OPTIONS "-mgeneral-regs-only;-fno-builtin")
  library(patch patch/preload)
  target_link_libraries(timeloom-patch PRIVATE timeloom-probe)
  target_link_options(timeloom-patch PRIVATE -Wl,-z,initfirst)
  set_target_properties(timeloom-patch PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()

# Built here so that `timeloom demo` needs no compiler.
add_executable(thumbnails demo/thumbnails.c)
target_compile_options(thumbnails PRIVATE -O2 -g -finstrument-functions
                       "-ffile-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=timeloom/recorder/native")
target_link_libraries(thumbnails PRIVATE Threads::Threads m)
install(TARGETS thumbnails RUNTIME DESTINATION timeloom/lib COMPONENT demo)

# Built here so that the probe's cost can be measured without a compiler.
add_executable(calibration calibration/calls.c)
target_compile_options(calibration PRIVATE -O2 -finstrument-functions)
add_executable(calibration-plain calibration/calls.c) # For patching.
target_compile_options(calibration-plain PRIVATE -O2)
install(TARGETS calibration calibration-plain RUNTIME DESTINATION timeloom/lib COMPONENT calibration)
