cmake_minimum_required(VERSION 3.22...3.31)
project(
  tensorkit
  VERSION 0.1.0
  DESCRIPTION "Header-only C++20 training kernels for the CPU, CUDA and Vulkan"
  LANGUAGES CXX)

option(TENSORKIT_WITH_VULKAN "Define tensorkit::vulkan if the Vulkan headers are found" ON)
option(TENSORKIT_WITH_CUDA "Define tensorkit::cuda if the CUDA toolkit is found" ON)
option(TENSORKIT_WITH_MPI "Define tensorkit::mpi if an MPI library is found" ON)
option(TENSORKIT_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)

# No version is passed: Eigen 3.4.0 rejects a range that reaches 5, and Eigen 5 rejects "3.4".
find_package(Eigen3 REQUIRED NO_MODULE)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "tensorkit needs Eigen 3.4 or later; ${Eigen3_DIR} has ${Eigen3_VERSION}")
endif()
find_package(Threads REQUIRED)

add_library(tensorkit INTERFACE)
add_library(tensorkit::tensorkit ALIAS tensorkit)
target_include_directories(tensorkit INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tensorkit INTERFACE cxx_std_20)
target_link_libraries(tensorkit INTERFACE Eigen3::Eigen Threads::Threads)

include(cmake/tensorkit-backends.cmake)

if(TENSORKIT_INSTALL)
  include(cmake/install.cmake)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

option(TENSORKIT_BUILD_TESTS "Build the tests" ON)
option(TENSORKIT_BUILD_EXAMPLES "Build the examples" ON)
option(TENSORKIT_BUILD_BENCHMARKS "Build the benchmarks" ON)

if(TENSORKIT_BUILD_TESTS OR TENSORKIT_BUILD_EXAMPLES OR TENSORKIT_BUILD_BENCHMARKS)
  include(cmake/programs.cmake)
endif()
if(TENSORKIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
if(TENSORKIT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TENSORKIT_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
