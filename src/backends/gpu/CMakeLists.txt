# Lists the sources that each vendor's back end compiles, against its own gpu_*.hpp and gpu_*.cuh.
file(GLOB gpu_kernel_sources CONFIGURE_DEPENDS *.cu training/*.cu runtime/*.cu)
file(GLOB gpu_host_sources CONFIGURE_DEPENDS runtime/*.cpp nccl/module.cpp)
set(gpu_kernel_sources ${gpu_kernel_sources} PARENT_SCOPE)
set(gpu_host_sources ${gpu_host_sources} PARENT_SCOPE)
