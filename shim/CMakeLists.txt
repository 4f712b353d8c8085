# The parts that touch neither the loader nor the host's heap, so that tests can link them.
# Whatever links the memory book supplies NoteAdmission.
add_library(cumemshim_decoders STATIC
  driver/array_size.cc
  kernel/memory_book.cc
  kernel/nvmap_monitor.cc
  kernel/rm_objects.cc
  kernel/rm_request.cc
  system/system_files.cc)
target_link_libraries(cumemshim_decoders PUBLIC cumemshim_reporter cuda_headers)

add_library(cumemshim SHARED
  audit/cupti_audit.cc
  driver/contexts.cc
  driver/fallback.cc
  driver/free_wait.cc
  driver/graph_reader.cc
  driver/loader.cc
  driver/nvml.cc
  driver/queries.cc
  hooks/allocation.cc
  hooks/array_hooks.cc
  hooks/block_hooks.cc
  hooks/context_hooks.cc
  hooks/dlclose_hook.cc
  hooks/dlsym_entry.S
  hooks/exports.cc
  hooks/follow_up.cc
  hooks/graph_budget.cc
  hooks/graph_hooks.cc
  hooks/hook_table.cc
  hooks/intercept.cc
  hooks/ioctl_hook.cc
  hooks/lookup.cc
  hooks/object_hooks.cc
  hooks/pointer_hooks.cc
  hooks/pool_hooks.cc
  hooks/pytorch_notice.cc
  hooks/query_hooks.cc
  hooks/shortage.cc
  hooks/slabs.cc
  hooks/unwrapped.cc
  hooks/virtual_hooks.cc
  kernel/call_marker.cc
  kernel/kernel_monitor.cc
  pressure/alerts.cc
  pressure/callback.cc
  pressure/neighbours.cc
  pressure/recovery.cc
  process/c_api.cc
  process/call_on_stack.S
  process/configuration.cc
  process/fork_gate.cc
  process/guard.cc
  process/heap.cc
  process/hidden_child.cc
  process/leak_checks.cc
  process/lifecycle.cc
  process/log.cc
  process/own_memory.cc
  process/quiet_io.cc
  process/reports.cc
  process/roomy_stack.cc
  process/sanitizer.cc
  process/shim.cc
  process/startup.cc
  python/interpreter.cc
  python/layout.cc
  python/python_sites.cc
  python/shutdown.cc
  stacks/deciding_words.cc
  stacks/line_helper.cc
  stacks/module_map.cc
  stacks/stack_capture.cc
  stacks/stack_memo.cc
  stacks/unwind.cc
  state/group_file.cc
  state/held_lock.cc
  state/old_files.cc
  state/state_file.cc
  system/exporter.cc
  system/monitor.cc)
target_link_libraries(cumemshim PRIVATE cumemshim_decoders cumemshim_reporter mimalloc
                      spdlog_headers ${CMAKE_DL_LIBS})
# libgcc stays shared: with a private unwinder, a host's exception or thread cancellation that
# passes through a hook would abort the process.
target_link_options(cumemshim PRIVATE -static-libstdc++
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  "LINKER:--gc-sections,--as-needed,-Bsymbolic-functions,-z,defs,-z,now,-z,nodelete")
set_target_properties(cumemshim PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
