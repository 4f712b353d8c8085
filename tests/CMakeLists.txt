set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set(CMAKE_SKIP_BUILD_RPATH ON)
# Tests are run once and compiled often; this also keeps the programs' frames and lines plain.
add_compile_options(-O0)
add_link_options("LINKER:-rpath-link,${PROJECT_BINARY_DIR}/tests/sim")

add_subdirectory(sim)
add_subdirectory(programs)

# The suites stay on the build machine, and run a cross build's programs under an emulator.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
add_subdirectory(gpu)
find_package(GTest REQUIRED)

add_executable(e2e_tests
  e2e/audit_test.cc
  e2e/budget_test.cc
  e2e/command_test.cc
  e2e/doctor_test.cc
  e2e/family_test.cc
  e2e/floor_test.cc
  e2e/gate_test.cc
  e2e/group_test.cc
  e2e/harness.cc
  e2e/host_test.cc
  e2e/interception_test.cc
  e2e/kernel_test.cc
  e2e/leak_test.cc
  e2e/ledger_test.cc
  e2e/pressure_test.cc
  e2e/problem_test.cc
  e2e/python_test.cc
  e2e/rank_test.cc
  e2e/reuse_test.cc
  e2e/route_test.cc
  e2e/runtime_budget_test.cc
  e2e/runtime_test.cc
  e2e/stack_test.cc
  e2e/state_test.cc
  e2e/tensor_test.cc
  e2e/unified_test.cc)
target_link_libraries(e2e_tests PRIVATE GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(e2e_tests PRIVATE DEPS_DIR="${CUMEMSHIM_DEPS}")
add_test(NAME e2e COMMAND e2e_tests)

add_executable(unit_tests
  unit/budget_test.cc
  unit/cupti_abi_test.cc
  unit/fragmentation_test.cc
  unit/gates_test.cc
  unit/growth_test.cc
  unit/hook_list_test.cc
  unit/kernel_test.cc
  unit/report_test.cc
  unit/reuse_test.cc
  unit/settings_test.cc
  unit/state_test.cc
  unit/symbols_test.cc
  unit/system_test.cc
  unit/timeline_test.cc
  unit/tracking_pool_test.cc)
target_link_libraries(unit_tests PRIVATE cumemshim_reporter cumemshim_decoders GTest::gmock_main)
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME unit COMMAND unit_tests)

# Most of the time to compile or lint a test goes on GoogleTest's headers, so the files share it.
set_target_properties(e2e_tests unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 15)
# It needs cuda.h in another form than the others do.
set_source_files_properties(unit/hook_list_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
