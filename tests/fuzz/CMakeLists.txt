# Only Clang has libFuzzer. Other builds still compile the targets, so that they are linted.
add_library(fuzz_targets OBJECT nvmap.cc targets.cc)
target_link_libraries(fuzz_targets PUBLIC cumemshim_decoders)
if(CUMEMSHIM_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
endif()
