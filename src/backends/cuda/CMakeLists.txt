option(ACCELBENCH_CUDA "Build the cuda back end if nvcc is found" ON)
set(ACCELBENCH_CUDA_ARCHITECTURES "" CACHE STRING
    "GPU architectures, such as 90a; empty for Ampere, Hopper and Blackwell")
set(ACCELBENCH_HEADERS "${PROJECT_SOURCE_DIR}/build/nvidia/include" CACHE PATH
    "Where tools/setup.sh puts the NVIDIA headers that a toolkit may lack")

# Which of Hopper's kernels an op or a run of ops gets. It needs no CUDA, so the tests can ask anywhere.
set(sm90_choices sm90/fused/fusions.cpp sm90/attention/config.cpp sm90/attention/backward_config.cpp
                 sm90/gemm/config.cpp)
add_library(sm90-choices STATIC EXCLUDE_FROM_ALL ${sm90_choices})
target_link_libraries(sm90-choices PUBLIC graph)

set(architectures ${ACCELBENCH_CUDA_ARCHITECTURES})
if(ACCELBENCH_NATIVE AND NOT architectures)
  find_nvidia_cards(architectures)
  if(architectures STREQUAL "none")
    message(STATUS "Building without the cuda back end: this host has no NVIDIA driver")
    return()
  endif()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT ACCELBENCH_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Building without the cuda back end: it is switched off, or nvcc was not found")
  return()
endif()
find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12.8)
  message(WARNING "Building without the cuda back end: it needs CUDA 12.8 or later, not ${CUDAToolkit_VERSION}")
  return()
endif()

# Older CMake knows neither "90a" nor C++20 for nvcc, so both are spelt out here.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

set(nvcc_flags -lineinfo -Xcompiler=-Wall,-Wextra,-Wno-subobject-linkage,-Wno-missing-field-initializers,-fvisibility=hidden
               "-DACCELBENCH_SHARED=__host__ __device__")
set(gencode)
if(NOT architectures)
  set(architectures 80 90a 100 120)
endif()
# PTX lets the driver compile for cards that the list lacks. That of a suffixed one, as 90a, cannot.
set(general ${architectures})
list(FILTER general INCLUDE REGEX "^[0-9]+$")
list(SORT general COMPARE NATURAL)
if(general)
  list(GET general 0 oldest)
  list(APPEND gencode -gencode=arch=compute_${oldest},code=compute_${oldest})
endif()
foreach(architecture ${architectures})
  list(APPEND gencode -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
if(ACCELBENCH_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()
list(JOIN architectures "$<COMMA>" architecture_names)

set(header_hints ${CUDAToolkit_INCLUDE_DIRS} "${ACCELBENCH_HEADERS}")
find_path(NVML_INCLUDE nvml.h HINTS ${header_hints})
if(NOT NVML_INCLUDE)
  message(FATAL_ERROR "The cuda back end needs nvml.h: run tools/setup.sh, or pass -DACCELBENCH_CUDA=OFF")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_module\\.cpp$")
unite(sources cuda ${sources} ${gpu_host_sources})
# A kernel family registers itself, so it is built only for cards that can run it.
if("90a" IN_LIST architectures OR "90" IN_LIST architectures)
  file(GLOB_RECURSE sm90_host CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" sm90/*.cpp)
  file(GLOB_RECURSE sm90_kernels CONFIGURE_DEPENDS sm90/*.cu)
  list(REMOVE_ITEM sm90_host ${sm90_choices})
  set_source_files_properties(${sm90_kernels} PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  list(APPEND sources ${sm90_host} ${sm90_kernels})
  set(family_libraries sm90-choices)
endif()
set_source_files_properties(${gpu_kernel_sources} PROPERTIES COMPILE_OPTIONS "${gencode}")
# Exact division, roots and subnormals would make the update compute-bound; the quick ones err by two
# fp32 steps.
set_property(SOURCE "${gpu_update_source}" APPEND PROPERTY COMPILE_OPTIONS
             -prec-div=false -prec-sqrt=false -ftz=true)
include_directories("${CMAKE_CURRENT_SOURCE_DIR}")
add_plugin(cuda SOURCES ${sources} ../gpu/lt/gemm.cpp ${gpu_kernel_sources}
           USES graph ${family_libraries} CUDA::cudart CUDA::cublasLt)
target_include_directories(plugin-cuda SYSTEM PRIVATE "${NVML_INCLUDE}")
target_compile_options(plugin-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
target_compile_definitions(plugin-cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:ACCELBENCH_CUDA_ARCHITECTURES=\"${architecture_names}\">")

find_path(CUDNN_INCLUDE cudnn.h HINTS ${header_hints})
find_library(CUDNN_LIBRARY cudnn HINTS "${CUDAToolkit_LIBRARY_DIR}")
find_path(CUDNN_FRONTEND_INCLUDE cudnn_frontend.h HINTS "${ACCELBENCH_HEADERS}" NO_DEFAULT_PATH)
if(CUDNN_INCLUDE AND CUDNN_LIBRARY AND CUDNN_FRONTEND_INCLUDE)
  add_plugin(cuda-cudnn SOURCES cudnn_module.cpp USES CUDA::cudart CUDA::nvrtc "${CUDNN_LIBRARY}")
  target_include_directories(plugin-cuda-cudnn SYSTEM PRIVATE "${CUDNN_INCLUDE}" "${CUDNN_FRONTEND_INCLUDE}")
  target_compile_definitions(plugin-cuda-cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  # It only builds graphs, and the front end is slow to optimise.
  target_compile_options(plugin-cuda-cudnn PRIVATE -O1)
else()
  message(STATUS "Building without cuDNN: kernel.attention impl=vendor will be unsupported")
endif()

find_path(NCCL_INCLUDE nccl.h HINTS ${header_hints})
find_library(NCCL_LIBRARY nccl HINTS "${CUDAToolkit_LIBRARY_DIR}")
if(NCCL_INCLUDE AND NCCL_LIBRARY)
  add_plugin(cuda-nccl SOURCES ../gpu/nccl/communicator.cpp ../gpu/nccl/network_log.cpp
             USES CUDA::cudart "${NCCL_LIBRARY}")
  target_include_directories(plugin-cuda-nccl SYSTEM PRIVATE "${NCCL_INCLUDE}")
else()
  message(STATUS "Building without NCCL: collectives on cuda will be unsupported")
endif()

get_filename_component(cupti_home "${CUDAToolkit_BIN_DIR}/../extras/CUPTI" ABSOLUTE)
find_path(CUPTI_INCLUDE cupti.h HINTS ${header_hints} "${cupti_home}/include")
find_library(CUPTI_LIBRARY cupti HINTS "${CUDAToolkit_LIBRARY_DIR}" "${cupti_home}/lib64")
if(CUPTI_INCLUDE AND CUPTI_LIBRARY)
  add_plugin(cuda-cupti SOURCES cupti_module.cpp USES CUDA::cudart "${CUPTI_LIBRARY}")
  target_include_directories(plugin-cuda-cupti SYSTEM PRIVATE "${CUPTI_INCLUDE}")
else()
  message(STATUS "Building without CUPTI: traces will hold host spans only")
endif()
