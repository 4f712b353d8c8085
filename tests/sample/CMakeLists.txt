# A project that uses cumemshim in its CI; see the script `ci`.
cmake_minimum_required(VERSION 3.22)
project(blur CXX)

find_package(GTest REQUIRED)
find_path(CUMEMSHIM_INCLUDE_DIR cumemshim_gtest.h REQUIRED)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS /usr/local/cuda/include REQUIRED)
find_library(CUDA_LIBRARY cuda HINTS /usr/local/cuda/lib64/stubs REQUIRED)

add_executable(blur_test blur.cc blur_test.cc)
target_compile_options(blur_test PRIVATE -g)
target_include_directories(blur_test PRIVATE ${CUMEMSHIM_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
target_link_libraries(blur_test PRIVATE GTest::gtest_main ${CUDA_LIBRARY} ${CMAKE_DL_LIBS})
set_target_properties(blur_test PROPERTIES SKIP_BUILD_RPATH ON)
