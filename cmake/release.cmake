# Builds for glibc 2.28 with what `tools/setup --release` installs. Needs -DCUMEMSHIM_RELEASE_FOR=x86_64 or aarch64.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CUMEMSHIM_RELEASE_FOR)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${CUMEMSHIM_RELEASE_FOR})
set(release "${CMAKE_CURRENT_LIST_DIR}/../.deps/release")
set(CMAKE_C_COMPILER "${release}/compilers/bin/${CUMEMSHIM_RELEASE_FOR}-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${release}/compilers/bin/${CUMEMSHIM_RELEASE_FOR}-conda-linux-gnu-g++")
# This machine's own headers and libraries are for a newer glibc.
set(CMAKE_FIND_ROOT_PATH "${release}/${CUMEMSHIM_RELEASE_FOR}")
set(CMAKE_LIBRARY_PATH /usr/lib/${CUMEMSHIM_RELEASE_FOR}-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
