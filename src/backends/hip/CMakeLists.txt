option(ACCELBENCH_HIP "Build the hip back end if ROCm is found" ON)
set(ACCELBENCH_ROCM "" CACHE PATH "ROCm's folder; empty for ROCM_PATH or /opt/rocm")
set(ACCELBENCH_HIP_ARCHITECTURES "" CACHE STRING "gfx942, gfx950 or both; empty for those the compiler knows")
set(ACCELBENCH_AITER "" CACHE PATH "A checkout of aiter in which libmha_fwd.so and libmha_bwd.so are built")
set(ACCELBENCH_HIP_PLATFORM amd CACHE STRING "amd, or nvidia as tools/hip_on_nvidia.sh sets it")

set(architectures ${ACCELBENCH_HIP_ARCHITECTURES})
if(ACCELBENCH_NATIVE AND NOT architectures)
  find_amd_cards(architectures)
  if(architectures STREQUAL "none")
    message(STATUS "Building without the hip back end: this host has no AMD compute driver")
    return()
  endif()
endif()

set(candidates ${ACCELBENCH_ROCM})
if(NOT candidates)
  set(candidates $ENV{ROCM_PATH} /opt/rocm)
  if(BUILD_TESTING)
    # tools/setup.sh puts a stand-in here.
    list(APPEND candidates "${PROJECT_SOURCE_DIR}/build/rocm")
  endif()
endif()
find_path(rocm include/hip/hip_runtime_api.h PATHS ${candidates} NO_DEFAULT_PATH NO_CACHE)
if(ACCELBENCH_HIP AND ACCELBENCH_ROCM AND NOT rocm)
  message(FATAL_ERROR "ACCELBENCH_ROCM: '${ACCELBENCH_ROCM}' has no include/hip/hip_runtime_api.h")
elseif(NOT ACCELBENCH_HIP OR NOT rocm)
  message(STATUS "Building without the hip back end: it is switched off, or ROCm was not found")
  return()
endif()
foreach(header rocblas/rocblas.h amd_smi/amdsmi.h)
  if(NOT EXISTS "${rocm}/include/${header}")
    message(WARNING "Building without the hip back end: ${rocm}/include has no ${header}")
    return()
  endif()
endforeach()

# Not cached, so that the libraries always belong to the headers.
macro(find_rocm_library variable name)
  find_library(${variable} ${name} PATHS "${rocm}/lib" "${rocm}/lib64" NO_DEFAULT_PATH NO_CACHE ${ARGN})
endmacro()

# The name under which the plug-in loads a library: that of the version beside the headers.
function(soname_of variable name)
  find_rocm_library(library ${name})
  set(${variable} lib${name}.so PARENT_SCOPE)
  get_filename_component(library "${library}" REALPATH)
  if(library MATCHES "lib${name}\\.so\\.[0-9]+")
    set(${variable} ${CMAKE_MATCH_0} PARENT_SCOPE)
  endif()
endfunction()

# Each gives `compile_device_code`, its flags, the runtime, and the libraries that were found.
add_library(hip-runtime INTERFACE)
include(${ACCELBENCH_HIP_PLATFORM}.cmake)
target_include_directories(hip-runtime INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(hip-runtime SYSTEM INTERFACE "${rocm}/include")

# compile_kernels(OBJECTS SOURCES file... FLAGS flag...). CMake's own HIP language needs files that
# differ with each release of ROCm, and one command serves them all.
function(compile_kernels objects)
  cmake_parse_arguments(kernels "" "" "SOURCES;FLAGS" ${ARGN})
  set(made)
  foreach(source ${kernels_SOURCES})
    get_filename_component(name "${source}" NAME_WE)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
    add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${compile_device_code} -std=c++20 -O3 -DNDEBUG
              "-DACCELBENCH_SHARED=__host__ __device__" "-I${PROJECT_SOURCE_DIR}/src"
              "-I${CMAKE_CURRENT_SOURCE_DIR}" -isystem "${rocm}/include" ${kernels_FLAGS}
              -MD -MF "${object}.d" -c "${source}" -o "${object}"
      COMMENT "Building HIP object ${name}.o" VERBATIM)
    list(APPEND made "${object}")
  endforeach()
  set(${objects} ${made} PARENT_SCOPE)
endfunction()

compile_kernels(kernels SOURCES ${gpu_kernel_sources})
unite(sources hip backend.cpp launch.cpp rocblas.cpp smi.cpp ${gpu_host_sources})
add_plugin(hip SOURCES ${sources} ${kernels} USES hip-runtime)
soname_of(rocblas rocblas)
soname_of(amd_smi amd_smi)
list(JOIN architectures "," architecture_names)
target_compile_definitions(plugin-hip PRIVATE ACCELBENCH_HIP_ARCHITECTURES="${architecture_names}"
                           ACCELBENCH_ROCBLAS="${rocblas}" ACCELBENCH_AMD_SMI="${amd_smi}")

if(blaslt)
  add_plugin(hip-blaslt SOURCES lt_module.cpp ../gpu/lt/gemm.cpp USES hip-runtime "${blaslt}")
else()
  message(STATUS "Building without hipBLASLt: fp8 and tf32 GEMMs on hip will be unsupported")
endif()

# The stand-in has hipBLASLt's headers, beside those of the later HIP that they need, but no library.
if(BUILD_TESTING AND EXISTS "${rocm}/hipblaslt/include")
  add_library(hip-blaslt-compiles OBJECT lt_module.cpp ../gpu/lt/gemm.cpp)
  target_link_libraries(hip-blaslt-compiles PRIVATE graph)
  target_include_directories(hip-blaslt-compiles PRIVATE .)
  target_include_directories(hip-blaslt-compiles SYSTEM PRIVATE "${rocm}/hipblaslt/include")
  target_compile_definitions(hip-blaslt-compiles PRIVATE __HIP_PLATFORM_AMD__)
  target_compile_options(hip-blaslt-compiles PRIVATE -O0)
endif()

if(rccl)
  add_plugin(hip-rccl SOURCES ../gpu/nccl/communicator.cpp ../gpu/nccl/network_log.cpp USES hip-runtime "${rccl}")
  # For the posed cards of the tests.
  soname_of(rccl_name rccl)
  set_target_properties(plugin-hip-rccl PROPERTIES SONAMES "${rccl_name};${amd_smi}")
else()
  message(STATUS "Building without RCCL: collectives on hip will be unsupported")
endif()

if(ACCELBENCH_AITER)
  include(aiter.cmake)
endif()
