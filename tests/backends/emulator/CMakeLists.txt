# The plug-ins emulated-gfx942 and emulated-gfx950: AMD's kernels compiled as host C++, for the
# conformance suite. They are never installed, and `accelbench` does not know their names.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12 OR CMAKE_CXX_FLAGS MATCHES "sanitize")
  message(STATUS "Building without the AMD emulator: it needs GCC 12 on x86-64, and no sanitizer")
  return()
endif()

# A thread's chain of frames says where in the source it waits. AMD's compiler fuses multiply-adds.
add_compile_options(-fno-omit-frame-pointer -fno-optimize-sibling-calls -mfma -ffp-contract=fast
                    -fno-math-errno -Wno-unknown-pragmas)
include_directories("${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/tests")
link_libraries(graph)

unite(sources emulator fibers.cpp memory.cpp compute_unit.cpp instructions.cpp hooks.cpp conversions.cpp)
add_library(emulator OBJECT ${sources})
target_compile_options(emulator PRIVATE -O2 -fopenmp-simd)

add_library(emulator-backend OBJECT backend.cpp "${PROJECT_SOURCE_DIR}/src/backends/cpu/stream.cpp")
target_compile_definitions(emulator-backend PRIVATE ACCELBENCH_VERSION="${PROJECT_VERSION}")
target_compile_options(emulator-backend PRIVATE -O0)

# hooks.cpp answers the sanitizers. Jump threading would make two places of one in the source.
function(add_emulated_code name architecture)
  add_library(${name} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_compile_definitions(${name} PRIVATE __${architecture}__)
  target_compile_options(${name} PRIVATE -O1 -g1 -fno-strict-aliasing -fno-thread-jumps -Wno-conversion
                         -Wno-pedantic -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0)
endfunction()

add_custom_target(emulated-backends ALL)
add_dependencies(emulated-backends accelbench-conformance)
function(add_emulated_backend name)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE emulator emulator-backend ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/accelbench")
  add_dependencies(emulated-backends ${name})
endfunction()

set(kernel_folder "${PROJECT_SOURCE_DIR}/src/backends/gpu")
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${kernel_folder}/*.cu")
unite(kernels emulated ${kernels})
foreach(architecture gfx942 gfx950)
  add_emulated_code(kernels-${architecture} ${architecture} ${kernels} architecture.cu)
  add_emulated_backend(emulated-${architecture} kernels-${architecture})
endforeach()
# That check nearly doubles the time to compile, and both architectures make the same accesses.
target_compile_options(kernels-gfx950 PRIVATE -fno-sanitize=alignment)

# emulated-wrong-lane is gfx942 with attention's forward pass from a copy of the tiles, in which a
# lane looks for the rest of its row where NVIDIA keeps it.
set(tiles "${PROJECT_SOURCE_DIR}/src/backends/hip/cdna_tiles.cuh")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${tiles}")
file(READ "${tiles}" text)
string(REPLACE "shuffle_xor(value, kTileSide)" "shuffle_xor(value, 1)" text "${text}")
file(CONFIGURE OUTPUT planted/backends/hip/cdna_tiles.cuh CONTENT "${text}" @ONLY)
add_emulated_code(kernels-wrong-lane gfx942 "${kernel_folder}/attention.cu")
target_include_directories(kernels-wrong-lane BEFORE PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/planted")
target_compile_options(kernels-wrong-lane PRIVATE -fno-sanitize=all)
add_emulated_backend(emulated-wrong-lane kernels-wrong-lane kernels-gfx942)
target_link_options(emulated-wrong-lane PRIVATE LINKER:--allow-multiple-definition)

# clang-tidy reads these sources as CUDA.
set_target_properties(kernels-gfx942 kernels-gfx950 kernels-wrong-lane PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_emulated_code(emulator-test-code gfx942 emulator_test.cpp architecture.cu)
target_link_libraries(emulator-test-code PRIVATE GTest::gmock)
target_compile_options(emulator-test-code PRIVATE -O0)
add_executable(emulator-tests)
target_link_libraries(emulator-tests PRIVATE emulator emulator-test-code GTest::gmock GTest::gtest_main)
add_test(NAME emulator COMMAND emulator-tests --gtest_brief=1)
