set(aiter_headers "${ACCELBENCH_AITER}/csrc/include")
set(aiter_tiles "${ACCELBENCH_AITER}/3rdparty/composable_kernel")
set(aiter_libraries)
foreach(pass fwd bwd)
  if(NOT EXISTS "${aiter_headers}/mha_${pass}.h")
    message(FATAL_ERROR "ACCELBENCH_AITER: '${ACCELBENCH_AITER}' has no csrc/include/mha_${pass}.h")
  endif()
  file(STRINGS "${aiter_headers}/mha_${pass}.h" has_own_arguments REGEX "bool +use_asm_v3;")
  if(NOT has_own_arguments)
    message(FATAL_ERROR "ACCELBENCH_AITER: this aiter is too old; mha_${pass}_args must have use_asm_v3")
  endif()
  find_library(library_${pass} mha_${pass} HINTS "${ACCELBENCH_AITER}/op_tests/cpp/mha" NO_CACHE)
  if(NOT library_${pass})
    message(FATAL_ERROR "ACCELBENCH_AITER: libmha_${pass}.so is missing; run build_mha.sh in op_tests/cpp/mha")
  endif()
  list(APPEND aiter_libraries "${library_${pass}}")
endforeach()

# The libraries carry no version.
execute_process(COMMAND git -C "${ACCELBENCH_AITER}" rev-parse --short HEAD OUTPUT_VARIABLE aiter_version
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT aiter_version)
  set(aiter_version unknown)
endif()

file(GLOB passes CONFIGURE_DEPENDS aiter/*.cu)
compile_kernels(aiter_adapter SOURCES ${passes} FLAGS -DENABLE_CK=1 -isystem "${aiter_headers}"
                -isystem "${aiter_tiles}/include" -isystem "${aiter_tiles}/example/ck_tile/01_fmha")
add_plugin(hip-aiter SOURCES aiter/module.cpp launch.cpp ${aiter_adapter} USES hip-runtime ${aiter_libraries})
target_compile_definitions(plugin-hip-aiter PRIVATE ACCELBENCH_AITER_VERSION="${aiter_version}"
                           ACCELBENCH_AITER_KERNELS="${ACCELBENCH_AITER}/hsa")
