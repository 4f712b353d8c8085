# Finds what tools/setup installed, and builds Abseil and mimalloc for private, static use.
set(CUMEMSHIM_DEPS "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH
    "Folder that holds the abseil/ and mimalloc/ source trees")
# pip builds from a copy of its own, where nobody can have run it.
if(SKBUILD AND NOT EXISTS "${CUMEMSHIM_DEPS}/abseil")
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/tools/setup" COMMAND_ERROR_IS_FATAL ANY)
endif()
if(NOT EXISTS "${CUMEMSHIM_DEPS}/abseil" OR NOT EXISTS "${CUMEMSHIM_DEPS}/mimalloc")
  message(FATAL_ERROR "Abseil and mimalloc are not in ${CUMEMSHIM_DEPS}: run tools/setup first")
endif()

find_package(Threads REQUIRED)

include(cmake/Abseil.cmake)

add_library(mimalloc STATIC EXCLUDE_FROM_ALL "${CUMEMSHIM_DEPS}/mimalloc/src/static.c")
target_include_directories(mimalloc SYSTEM PUBLIC "${CUMEMSHIM_DEPS}/mimalloc/include")
# The host's MIMALLOC_* variables are meant for its own mimalloc, so ours is shown none.
target_compile_definitions(mimalloc PRIVATE NDEBUG MI_STATIC_LIB MI_SKIP_COLLECT_ON_EXIT
                           MI_USE_ENVIRON=0 getenv=cumemshim_hidden_getenv)
target_compile_options(mimalloc PRIVATE -w -ftls-model=initial-exec)

function(add_headers target header)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE "${${target}_INCLUDE_DIR}")
endfunction()
add_headers(json_headers nlohmann/json.hpp)
add_headers(cli11_headers CLI/CLI.hpp)
# spdlog's own CMake package would link a shared libfmt.
add_headers(spdlog_headers spdlog/logger.h)
target_compile_definitions(spdlog_headers INTERFACE FMT_HEADER_ONLY SPDLOG_NO_THREAD_ID)

# Static, so that the command runs on machines without elfutils.
add_headers(libdw elfutils/libdw.h)
foreach(name dw elf z lzma bz2 zstd)
  find_library(STATIC_${name}_LIBRARY lib${name}.a REQUIRED)
  target_link_libraries(libdw INTERFACE "${STATIC_${name}_LIBRARY}")
endforeach()

# Only cuda.h is needed: nothing of ours links a CUDA library.
if(NOT CUDA_INCLUDE_DIR)
  foreach(folder "$ENV{CUDA_HOME}" /usr/local/cuda /usr "${CUMEMSHIM_DEPS}/cuda/nvidia/cuda_runtime")
    if(EXISTS "${folder}/include/cuda.h")
      file(STRINGS "${folder}/include/cuda.h" recent REGEX "^#define CUDA_VERSION 1[2-9][0-9][0-9][0-9]")
      if(recent)
        set(CUDA_INCLUDE_DIR "${folder}/include" CACHE PATH "Folder that holds cuda.h")
        break()
      endif()
    endif()
  endforeach()
endif()
if(NOT CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "No cuda.h of CUDA 12 or later: run tools/setup, or set CUDA_INCLUDE_DIR")
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${CUDA_INCLUDE_DIR}")
