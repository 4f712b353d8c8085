# Cross-compiles with what `tools/setup --aarch64` installs.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_LIBRARY_PATH "${CMAKE_CURRENT_LIST_DIR}/../.deps/aarch64/usr/lib/aarch64-linux-gnu")
