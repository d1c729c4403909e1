# A host project, which .ci/run builds against the installed package.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES CXX)

find_package(tensorkit 0.1 REQUIRED COMPONENTS vulkan)

add_executable(host host.cpp)
target_link_libraries(host PRIVATE tensorkit::tensorkit)
