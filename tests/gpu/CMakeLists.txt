# The programs that need the CUDA runtime, built by plain nvcc commands as a user would build them.
find_program(NVCC nvcc HINTS "$ENV{CUDA_HOME}/bin" /usr/local/cuda/bin)
add_custom_target(gpu_programs)

function(add_nvcc_program name source)
  set(output "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}")
  add_custom_command(OUTPUT "${output}"
    COMMAND "${NVCC}" -std=c++17 "-I${PROJECT_SOURCE_DIR}" -o "${output}" -MD -MF "${CMAKE_CURRENT_BINARY_DIR}/${name}.d"
            "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -ldl ${ARGN}
    DEPFILE "${CMAKE_CURRENT_BINARY_DIR}/${name}.d" VERBATIM)
  add_custom_target(gpu_${name} DEPENDS "${output}")
  add_dependencies(gpu_programs gpu_${name})
endfunction()

if(NVCC)
  add_nvcc_program(leaky_static leaky.cu -g)
  add_nvcc_program(leaky_shared leaky.cu -g -cudart shared)
  add_nvcc_program(leaky_per_thread leaky.cu -g --default-stream per-thread)
  add_nvcc_program(leaky_optimised leaky.cu -g -O2)
  add_nvcc_program(leaky_no_debug leaky.cu)
  add_nvcc_program(runtime runtime.cu -g -arch=sm_80 -lcublas -lcufft)
  add_nvcc_program(sharing sharing.cu -g -lcuda)
  add_nvcc_program(pooled pooled.cu -g -arch=sm_80)
  add_nvcc_program(oversized oversized.cu -g -arch=sm_80)
  add_nvcc_program(refusals refusals.cu -g -arch=sm_80)
  find_program(NVCC_12 nvcc PATHS "${CUMEMSHIM_DEPS}/cuda12/bin" NO_DEFAULT_PATH NO_CACHE)
  if(NVCC_12)
    set(newest "${NVCC}")
    set(NVCC "${NVCC_12}")
    foreach(name leaky refusals)
      add_nvcc_program(${name}_cuda12 ${name}.cu -g -arch=sm_80)
    endforeach()
    set(NVCC "${newest}")
  endif()
  get_filename_component(toolkit "${NVCC}/../.." ABSOLUTE)
  set(benchmarks ../../tools/benchmarks)
  set(timed -O2 -arch=sm_80)
  add_nvcc_program(calls ${benchmarks}/calls.cu ${timed})
  add_nvcc_program(sort_loop ${benchmarks}/sort_loop.cu ${timed})
  file(GLOB rmm CONFIGURE_DEPENDS "${CUMEMSHIM_DEPS}/rmm/*/lib64/*.so")
  if(rmm)
    set(from "${CUMEMSHIM_DEPS}/rmm")
    add_nvcc_program(calls_rmm ${benchmarks}/calls.cu ${timed} -DWITH_RMM
      -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE "-I${from}/librmm/include"
      "-I${from}/librmm/include/rapids" "-I${from}/rapids_logger/include"
      "-L${from}/librmm/lib64" "-L${from}/rapids_logger/lib64" -lrmm -lrapids_logger)
  endif()
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS "${toolkit}/include")
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS "${toolkit}/include")
  if(CUDNN_INCLUDE_DIR AND NCCL_INCLUDE_DIR)
    add_nvcc_program(libraries libraries.cu -g -lcublas -lcufft -lcudnn -lnccl)
  endif()
else()
  add_custom_command(TARGET gpu_programs POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E echo "The GPU suite needs nvcc from the CUDA Toolkit"
    COMMAND "${CMAKE_COMMAND}" -E false)
endif()
