set(threaded budget_test.cc thread_test.cc tracking_pool_test.cc)
if(CUMEMSHIM_SANITIZE STREQUAL thread)
  add_executable(unit_tests ${threaded})
  target_link_libraries(unit_tests PRIVATE cumemshim_pool GTest::gmock_main)
else()
  add_executable(unit_tests ${threaded}
    array_size_test.cc
    context_table_test.cc
    cupti_abi_test.cc
    current_pools_test.cc
    decoder_test.cc
    diagnosis_test.cc
    fragmentation_test.cc
    gates_test.cc
    growth_test.cc
    handle_test.cc
    hook_list_test.cc
    kernel_test.cc
    oom_policy_test.cc
    report_test.cc
    reuse_test.cc
    run_mailbox_test.cc
    settings_test.cc
    spill_test.cc
    state_test.cc
    sub_allocator_test.cc
    symbols_test.cc
    system_test.cc
    timeline_test.cc)
  target_link_libraries(unit_tests PRIVATE cumemshim_decoders GTest::gmock_main)
endif()
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           CUDA_INCLUDE_DIR="${CUDA_INCLUDE_DIR}")
add_test(NAME unit COMMAND unit_tests)

# Most of the time to compile or lint a test goes on GoogleTest's headers, so the files share it.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ${CUMEMSHIM_UNITY} UNITY_BUILD_BATCH_SIZE 16)
# It needs cuda.h in another form than the others do.
set_source_files_properties(hook_list_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# It replaces operator new, which the Address and Thread sanitizers do too.
if(NOT CUMEMSHIM_SANITIZE)
  add_executable(heap_tests heap_test.cc ../../shim/os/heap.cc ../../shim/os/own_memory.cc ../../shim/os/loader.cc)
  target_link_libraries(heap_tests PRIVATE cumemshim_reporter mimalloc GTest::gtest_main ${CMAKE_DL_LIBS})
  add_test(NAME heap COMMAND heap_tests)
endif()
