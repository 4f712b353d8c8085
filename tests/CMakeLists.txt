set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set(CMAKE_SKIP_BUILD_RPATH ON)
# Tests are run once and compiled often; this also keeps the programs' frames and lines plain.
add_compile_options(-O0)
add_link_options("LINKER:-rpath-link,${PROJECT_BINARY_DIR}/tests/sim")

if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(unit)
  add_subdirectory(fuzz)
endif()
add_subdirectory(sim)
add_subdirectory(programs)

# The ordinary build's suite runs a sanitizer build's programs, and a cross build's under an emulator.
if(CUMEMSHIM_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()
add_subdirectory(gpu)
add_subdirectory(replay)

add_executable(e2e_tests
  e2e/audit_test.cc
  e2e/budget_test.cc
  e2e/case_test.cc
  e2e/command_test.cc
  e2e/compatibility_test.cc
  e2e/container_test.cc
  e2e/doctor_test.cc
  e2e/ending_test.cc
  e2e/external_test.cc
  e2e/family_test.cc
  e2e/floor_test.cc
  e2e/footprint_test.cc
  e2e/framework_test.cc
  e2e/gate_test.cc
  e2e/group_test.cc
  e2e/harness.cc
  e2e/hazard_test.cc
  e2e/host_test.cc
  e2e/interception_test.cc
  e2e/kernel_test.cc
  e2e/leak_test.cc
  e2e/ledger_test.cc
  e2e/pressure_test.cc
  e2e/privacy_test.cc
  e2e/problem_test.cc
  e2e/python_test.cc
  e2e/rank_test.cc
  e2e/reference_test.cc
  e2e/reuse_test.cc
  e2e/route_test.cc
  e2e/runtime_budget_test.cc
  e2e/runtime_test.cc
  e2e/stack_test.cc
  e2e/state_quota_test.cc
  e2e/state_test.cc
  e2e/survival_test.cc
  e2e/tensor_test.cc
  e2e/unified_test.cc
  e2e/verdict_test.cc)
target_link_libraries(e2e_tests PRIVATE GTest::gmock json_headers)
target_compile_definitions(e2e_tests PRIVATE DEPS_DIR="${CUMEMSHIM_DEPS}" SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME e2e COMMAND e2e_tests)

set_target_properties(e2e_tests PROPERTIES UNITY_BUILD ${CUMEMSHIM_UNITY} UNITY_BUILD_BATCH_SIZE 13)
# Each of these files includes the harness, and compiled alone it spends most of its time on that.
if(NOT CUMEMSHIM_UNITY)
  target_precompile_headers(e2e_tests PRIVATE e2e/harness.h)
endif()
