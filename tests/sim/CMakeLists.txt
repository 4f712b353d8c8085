set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/sim")

add_library(simkernel SHARED board.cc card.cc kernel.cc nvmap.cc)

add_library(sim_nvml SHARED nvml.cc)
target_link_libraries(sim_nvml PRIVATE simkernel)
set_target_properties(sim_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

add_library(sim_cuda SHARED blocks.cc contexts.cc driver.cc graphs.cc ipc.cc kernel_client.cc
            modules.cc pointers.cc pools.cc streams.cc virtual_memory.cc)
target_link_libraries(sim_cuda PUBLIC cuda_headers PRIVATE simkernel ${CMAKE_DL_LIBS})
# Like the real driver, it never calls its own exports through the preload.
target_link_options(sim_cuda PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(sim_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(sim_cupti SHARED cupti.cc)
target_link_libraries(sim_cupti PRIVATE sim_cuda)
set_target_properties(sim_cupti PROPERTIES OUTPUT_NAME cupti SOVERSION 13)
