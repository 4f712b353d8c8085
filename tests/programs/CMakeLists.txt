# These link against the simulated libcuda.so.1 but carry no path to it, so the same binaries run
# on a real driver.
add_compile_options(-g)

if(CUMEMSHIM_SANITIZE)
  add_executable(llvm-symbolizer sanitizer_symbolizer.c)
  target_compile_options(llvm-symbolizer PRIVATE -fno-sanitize=all)
  target_link_options(llvm-symbolizer PRIVATE -fno-sanitize=all -static)

  add_library(sanitizer_dlsym STATIC sanitizer_dlsym.c)
  target_compile_options(sanitizer_dlsym PRIVATE -fno-sanitize=all)
  target_link_options(sanitizer_dlsym INTERFACE LINKER:--wrap=dlsym)
  link_libraries("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:sanitizer_dlsym>")
endif()

add_executable(scenarios budget_scenarios.cc ending_scenarios.cc external_scenarios.cc
               family_scenarios.cc framework_scenarios.cc gate_scenarios.cc graph_scenarios.cc
               hazard_scenarios.cc host_scenarios.cc kernels.cc leak_scenarios.cc ledger_scenarios.cc
               model_scenarios.cc group_scenarios.cc pressure_scenarios.cc problem_scenarios.cc
               ram_scenarios.cc reference_scenarios.cc
               reuse_scenarios.cc route_scenarios.cc rule_scenarios.cc scenario.cc
               stack_scenarios.cc state_scenarios.cc survival_scenarios.cc tensor_scenarios.cc thread_scenarios.cc
               verdict_scenarios.cc)
target_link_libraries(scenarios PRIVATE sim_cuda Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(scenarios PRIVATE CUDA_ENABLE_DEPRECATED)
set_target_properties(scenarios PROPERTIES UNITY_BUILD ${CUMEMSHIM_UNITY} UNITY_BUILD_BATCH_SIZE 13)

add_executable(lookup lookup.cc)
target_link_libraries(lookup PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(plugin MODULE plugin.cc)
target_link_libraries(plugin PRIVATE sim_cuda ${CMAKE_DL_LIBS})

add_library(quota MODULE quota.cc)
target_link_libraries(quota PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(unwinder MODULE unwinder.cc)
target_link_libraries(unwinder PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(unwind_counter MODULE unwind_counter.cc)
target_link_libraries(unwind_counter PRIVATE ${CMAKE_DL_LIBS})

add_library(lock_counter MODULE lock_counter.cc)
target_link_libraries(lock_counter PRIVATE ${CMAKE_DL_LIBS})

add_executable(interrupted interrupted.cc)
target_link_libraries(interrupted PRIVATE sim_cuda ${CMAKE_DL_LIBS})

add_library(process_tracker MODULE process_tracker.cc)
target_link_libraries(process_tracker PRIVATE ${CMAKE_DL_LIBS})

add_executable(exit_in_malloc exit_in_malloc.cc)
target_link_libraries(exit_in_malloc PRIVATE sim_cuda)

add_library(early MODULE early.cc)
target_link_libraries(early PRIVATE sim_cuda)

if(NOT CMAKE_CROSSCOMPILING)
  add_executable(sanitized sanitized.cc)
  target_compile_options(sanitized PRIVATE -fsanitize=address)
  target_link_libraries(sanitized PRIVATE -fsanitize=address sim_cuda ${CMAKE_DL_LIBS})
endif()

add_executable(c_user c_user.c)
set_target_properties(c_user PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_user PRIVATE -Wpedantic)
target_link_libraries(c_user PRIVATE ${CMAKE_DL_LIBS})

# These stand for what users of release 0.1.0 have built and stored.
set(released "${PROJECT_SOURCE_DIR}/tests/data/0.1.0")
add_executable(api_user "${released}/api_user.c")
target_link_libraries(api_user PRIVATE sim_cuda ${CMAKE_DL_LIBS})
# A C compiler may not know where the simulated driver's C++ library is.
target_link_options(api_user PRIVATE LINKER:--allow-shlib-undefined)
add_executable(trainer "${released}/trainer.cc")
target_link_libraries(trainer PRIVATE sim_cuda)
file(COPY "${released}" DESTINATION "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/data")

add_executable(demo demo.cc)
target_link_libraries(demo PRIVATE sim_cuda)

add_executable(watch watch.cc)
target_link_libraries(watch PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(c10 SHARED c10.cc)
add_library(c10_cuda SHARED c10_cuda.cc)
target_link_libraries(c10_cuda PRIVATE c10 sim_cuda)

add_library(slow_start MODULE slow_start.cc)
target_compile_options(slow_start PRIVATE -g0)
target_link_libraries(slow_start PRIVATE sim_cuda)

find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS "${CUDA_INCLUDE_DIR}" NO_DEFAULT_PATH)
if(NVTX_INCLUDE_DIR)
  add_executable(nvtx_user nvtx_user.cc)
  add_library(nvtx_profiler MODULE nvtx_user.cc)
  target_compile_definitions(nvtx_profiler PRIVATE AS_PROFILER)
  foreach(target nvtx_user nvtx_profiler)
    target_link_libraries(${target} PRIVATE sim_cuda ${CMAKE_DL_LIBS})
  endforeach()
endif()

add_library(cupy_memory MODULE cupy_memory.c)

add_library(xla_cuda_plugin MODULE xla_plugin.cc)
target_link_libraries(xla_cuda_plugin PRIVATE sim_cuda)
set_target_properties(xla_cuda_plugin PROPERTIES PREFIX "")

add_executable(scale ../../tools/benchmarks/scale.cc)
target_link_libraries(scale PRIVATE sim_cuda)

foreach(script python_api.py python_cupy.py python_keepers.py python_reclaim.py
               python_stacks.py python_suite.py
               python_threads.py python_training.py)
  configure_file(${script} "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${script}" COPYONLY)
endforeach()
# Where an installed package would be, so that its frames are not taken for the user's.
file(GLOB package CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tools/python/cumemshim/*.py")
foreach(module ${package})
  cmake_path(GET module FILENAME name)
  configure_file("${module}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/site-packages/cumemshim/${name}"
                 COPYONLY)
endforeach()
# These have a folder of their own, so that they hide the real packages only from their own tests.
file(GLOB_RECURSE stand_ins CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/stand_ins" stand_ins/*.py)
foreach(module ${stand_ins})
  configure_file("stand_ins/${module}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_ins/site-packages/${module}" COPYONLY)
endforeach()
