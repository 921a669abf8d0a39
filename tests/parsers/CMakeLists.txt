# The parsers alone, built again under the sanitizers: for the tests, and with Clang for libFuzzer.
option(ACCELBENCH_FUZZ "Build accelbench-fuzz; tools/fuzz.sh sets this" OFF)

set(parser_sources
  core/fields core/files core/install core/json_limits core/paths core/statistics core/text
  core/text_file core/units core/yaml models/rotation models/safetensors models/llama/config
  models/content_digest training/token_files results/json results/json_view results/load_run
  results/record results/record_lines results/result_reader results/run harness/argument
  harness/benchmark harness/parameter harness/selection harness/setting
  harness/suite harness/suite_dialects)
list(TRANSFORM parser_sources REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1.cpp")
file(GLOB importer_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/importers/*.cpp")
list(FILTER importer_sources EXCLUDE REGEX "/import\\.cpp$")
add_library(sanitized-parsers STATIC ${parser_sources} ${importer_sources})
set_target_properties(sanitized-parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(sanitized-parsers PUBLIC "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(sanitized-parsers PUBLIC fmt::fmt nlohmann_json::nlohmann_json rapidjson yaml)
target_compile_definitions(sanitized-parsers PRIVATE ACCELBENCH_VERSION="${PROJECT_VERSION}"
  PUBLIC _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
target_link_options(sanitized-parsers PUBLIC ${sanitizers})
# The tests' copy is unoptimised, so that it compiles quickly.
target_compile_options(sanitized-parsers PUBLIC ${sanitizers} -g1 $<IF:$<BOOL:${ACCELBENCH_FUZZ}>,-O1,-O0>)
set_source_files_properties(targets.cpp PROPERTIES COMPILE_DEFINITIONS SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

# Compiled in every build, so that it cannot rot.
add_library(fuzz-entry OBJECT fuzz_entry.cpp)
target_link_libraries(fuzz-entry PUBLIC sanitized-parsers)

if(ACCELBENCH_FUZZ)
  # RapidJSON 1.1 adds to a null pointer as its stack first grows.
  set_source_files_properties("${PROJECT_SOURCE_DIR}/src/results/json_view.cpp" PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
  target_compile_options(sanitized-parsers PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(accelbench-fuzz targets.cpp)
  target_link_libraries(accelbench-fuzz PRIVATE fuzz-entry -fsanitize=fuzzer)
else()
  add_executable(accelbench-parser-tests targets.cpp parsers_test.cpp)
  target_link_libraries(accelbench-parser-tests PRIVATE sanitized-parsers GTest::gmock GTest::gtest_main)
  add_test(NAME parsers-under-sanitizers COMMAND accelbench-parser-tests --gtest_brief=1)
  # Recording where each block was allocated is slow. Run the program by hand to see it.
  set_tests_properties(parsers-under-sanitizers PROPERTIES
    ENVIRONMENT ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=32)
endif()
