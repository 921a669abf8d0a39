# HIP's NVIDIA platform, in which each call is a wrapper of CUDA's. cuBLASLt and NCCL stand in for
# hipBLASLt and RCCL.
set(ACCELBENCH_HIP_CUDA "" CACHE PATH "A CUDA 12 toolkit: HIP's headers do not compile with 13")
find_program(nvcc nvcc PATHS "${ACCELBENCH_HIP_CUDA}/bin" NO_DEFAULT_PATH NO_CACHE REQUIRED)
set(toolkit "${ACCELBENCH_HIP_CUDA}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux")

# The runtime is static, so that the host may have any CUDA. Each module then has a copy, and they
# meet in the driver.
target_link_libraries(hip-runtime INTERFACE "${toolkit}/lib/libcudart_static.a" ${CMAKE_DL_LIBS} rt)
target_compile_definitions(hip-runtime INTERFACE __HIP_PLATFORM_NVIDIA__)
target_include_directories(hip-runtime SYSTEM INTERFACE "${toolkit}/include")

set(architectures sm_90)
set(compile_device_code "${nvcc}" -ccbin "${CMAKE_CXX_COMPILER}" -gencode=arch=compute_90,code=sm_90
                        -D__HIP_PLATFORM_NVIDIA__ -Wno-deprecated-declarations -Xcompiler=-fPIC,-fvisibility=hidden)

find_package(CUDAToolkit REQUIRED)
target_include_directories(hip-runtime SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
find_library(blaslt cublasLt HINTS "${CUDAToolkit_LIBRARY_DIR}" NO_CACHE)
find_library(rccl nccl HINTS "${CUDAToolkit_LIBRARY_DIR}" NO_CACHE)
