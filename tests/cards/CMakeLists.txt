# Layers that LD_PRELOAD puts between a plug-in and its vendor's libraries, in this order:
#   discipline  stops a program that would misuse several cards
#   ordinals    offers one of NVIDIA's cards as several
#   posed       makes up the cards, on a host that has none
add_custom_target(card-beds)

# add_card_layer(NAME KIND HEADERS source...), where the target HEADERS has the vendor's.
function(add_card_layer name kind headers)
  unite(sources cards-${name} ${ARGN})
  add_library(cards-${name} ${kind} ${sources})
  target_include_directories(cards-${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests" "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(cards-${name} PRIVATE ${headers} ${CMAKE_DL_LIBS})
  set_target_properties(cards-${name} PROPERTIES OUTPUT_NAME ${name} PREFIX "" CXX_VISIBILITY_PRESET default)
  add_dependencies(card-beds cards-${name})
endfunction()

function(add_posed_layer name headers)
  set(sources kernels.cpp memory.cpp nccl.cpp pose.cpp runtime.cpp ${ARGN})
  list(TRANSFORM sources PREPEND posed/)
  add_card_layer(${name} SHARED ${headers} ${sources})
  target_link_libraries(cards-${name} PRIVATE ops)
  # `doctor` takes the digests of gigabytes.
  target_compile_options(cards-${name} PRIVATE -O3)
endfunction()

if(TARGET plugin-cuda-nccl)
  find_package(CUDAToolkit REQUIRED)
  add_library(cards-cuda INTERFACE)
  target_include_directories(cards-cuda INTERFACE "${PROJECT_SOURCE_DIR}/src/backends/cuda")
  target_include_directories(cards-cuda SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} "${NVML_INCLUDE}" "${NCCL_INCLUDE}")

  add_card_layer(discipline MODULE cards-cuda discipline.cpp cuda_discipline.cpp)
  add_card_layer(ordinals MODULE cards-cuda ordinals.cpp)
  foreach(name discipline ordinals)
    # RTLD_NEXT does not see the libraries of a plug-in, so the layer loads the runtime itself.
    target_link_options(cards-${name} PRIVATE LINKER:--no-as-needed)
    target_link_libraries(cards-${name} PRIVATE CUDA::cudart)
  endforeach()

  # The plug-in opens NVML and the driver by name, and the loader then finds these already loaded.
  add_card_layer(driver SHARED cards-cuda driver.cpp)
  set_target_properties(cards-driver PROPERTIES OUTPUT_NAME libcuda SOVERSION 1)
  add_posed_layer(posed cards-cuda cuda.cpp nvml.cpp)
  set_target_properties(cards-posed PROPERTIES OUTPUT_NAME libnvidia-ml SOVERSION 1)
endif()

if(TARGET plugin-hip-rccl AND ACCELBENCH_HIP_PLATFORM STREQUAL amd)
  get_target_property(folders hip-runtime INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
  file(STRINGS "${folders}/amd_smi/amdsmi.h" knows_links REGEX AMDSMI_XGMI_LINK_UP)
endif()
if(knows_links)
  add_library(cards-hip INTERFACE)
  target_include_directories(cards-hip SYSTEM INTERFACE $<TARGET_PROPERTY:hip-runtime,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(cards-hip INTERFACE __HIP_PLATFORM_AMD__)

  add_card_layer(amd-discipline MODULE cards-hip discipline.cpp)
  # Without HIP's overloads, so that each function has one type.
  target_compile_definitions(cards-amd-discipline PRIVATE __HIP_DISABLE_CPP_FUNCTIONS__)
  add_posed_layer(amd-posed cards-hip hip.cpp smi.cpp)
  # With this folder in LD_LIBRARY_PATH, the one library answers to each of these names.
  get_target_property(names plugin-hip-rccl SONAMES)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/amd")
  foreach(name ${names})
    file(CREATE_LINK ../amd-posed.so "${CMAKE_CURRENT_BINARY_DIR}/amd/${name}" SYMBOLIC)
  endforeach()

  add_executable(aiter-staging aiter_staging.cpp)
  set_target_properties(aiter-staging PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(aiter-staging PRIVATE cards-amd-posed hip-runtime core GTest::gtest_main)
  target_compile_options(aiter-staging PRIVATE -O0)
  add_test(NAME aiter-staging COMMAND aiter-staging --gtest_brief=1)
endif()
