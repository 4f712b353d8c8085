# The parts that touch neither the loader nor the host's heap, so that tests can link them.
add_library(cumemshim_decoders STATIC
  driver/array_size.cc
  driver/context_table.cc
  driver/ipc_handle.cc
  intercept/oom_policy.cc
  kernel/kernel_decoder.cc
  kernel/kernel_ledger.cc
  kernel/nvmap_decoder.cc
  kernel/rm_decoder.cc
  kernel/rm_request.cc
  os/system_files.cc)
target_link_libraries(cumemshim_decoders PUBLIC cumemshim_reporter cuda_headers)

add_library(cumemshim SHARED
  audit/cupti_audit.cc
  core/configuration.cc
  core/leak_checks.cc
  driver/deferred_frees.cc
  driver/driver_api.cc
  driver/free_wait.cc
  driver/host_mapping.cc
  driver/nvml.cc
  driver/pollers.cc
  driver/queries.cc
  driver/unwrapped.cc
  entry/c_api.cc
  entry/dlclose_hook.cc
  entry/dlsym_entry.S
  entry/ending_hooks.cc
  entry/exports.cc
  entry/ioctl_hook.cc
  entry/lifecycle.cc
  entry/lookup.cc
  entry/nvtx.cc
  entry/sanitizer.cc
  entry/startup.cc
  frameworks/census.cc
  frameworks/cupy.cc
  frameworks/ggml.cc
  frameworks/matched_allocator.cc
  frameworks/pytorch.cc
  frameworks/pytorch_allocator.cc
  frameworks/pytorch_modules.cc
  frameworks/xla.cc
  hooks/allocation.cc
  hooks/block_hooks.cc
  hooks/context_hooks.cc
  hooks/graph_hooks.cc
  hooks/object_hooks.cc
  hooks/pool_hooks.cc
  hooks/query_hooks.cc
  hooks/virtual_hooks.cc
  intercept/external_memory.cc
  intercept/hook_table.cc
  intercept/hooked_call.cc
  intercept/layout_check.cc
  intercept/oom_handler.cc
  intercept/pressure_callback.cc
  intercept/reclaim.cc
  intercept/slabs.cc
  intercept/spill.cc
  os/call_on_stack.S
  os/fork_gate.cc
  os/guard.cc
  os/helper_process.cc
  os/host_process.cc
  os/loader.cc
  os/log.cc
  os/own_memory.cc
  os/own_thread.cc
  os/quiet_io.cc
  os/read_only.cc
  os/large_stack.cc
  references/glibc_heap.cc
  references/host_memory.cc
  references/mark.cc
  references/roots.cc
  reporting/alerts.cc
  reporting/monitor.cc
  reporting/other_processes.cc
  reporting/reference_check.cc
  reporting/reports.cc
  reporting/retry_tracker.cc
  stacks/line_helper.cc
  stacks/module_map.cc
  stacks/python/c_api.cc
  stacks/python/interpreter.cc
  stacks/python/layout.cc
  stacks/python/python_sites.cc
  stacks/python/shutdown.cc
  stacks/stack_cache.cc
  stacks/stack_capture.cc
  stacks/unwind.cc
  state/group_file.cc
  state/state_file.cc
  state/state_quota.cc)
target_link_libraries(cumemshim PRIVATE cumemshim_decoders cumemshim_reporter spdlog_headers ${CMAKE_DL_LIBS})
# frameworks/census.cc includes the census as a string literal.
file(READ frameworks/census.py census)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS frameworks/census.py)
file(CONFIGURE OUTPUT census.inc CONTENT "R\"python(@census@)python\"\n" @ONLY)
target_include_directories(cumemshim PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
if(CUMEMSHIM_SANITIZE)
  # The sanitizer's runtime is in the program, and supplies operator new and the guards of local statics.
  target_sources(cumemshim PRIVATE ../tests/programs/sanitizer_heap.cc)
else()
  target_sources(cumemshim PRIVATE os/heap.cc)
  target_link_libraries(cumemshim PRIVATE mimalloc)
  # libgcc stays shared: with a private unwinder, a host's exception or thread cancellation that
  # passes through a hook would abort the process.
  target_link_options(cumemshim PRIVATE -static-libstdc++ LINKER:-z,defs)
endif()
target_link_options(cumemshim PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  "LINKER:--gc-sections,--as-needed,-Bsymbolic-functions,-z,now,-z,nodelete")
set_target_properties(cumemshim PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
