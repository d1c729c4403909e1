find_package(nlohmann_json 3.10 REQUIRED)
find_package(PNG REQUIRED)

tensorkit_add_program(tk-diffusion SOURCES main.cpp config.cpp cpu.cpp run.cpp VULKAN vulkan.cpp
                      LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json PNG::PNG)
if(TENSORKIT_ALL_CUDA)
  tensorkit_add_backends(tk-diffusion CUDA cuda.cu)
endif()

# Only the CPU's kernels and the conversion of weights are worth optimising.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT MSVC)
  set_source_files_properties(cpu.cpp PROPERTIES COMPILE_OPTIONS -O2)
  set_source_files_properties(run.cpp PROPERTIES COMPILE_OPTIONS -O1)
  set_source_files_properties(config.cpp main.cpp vulkan.cpp PROPERTIES COMPILE_OPTIONS -O0)
  string(REPLACE -O3 -O1 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
endif()

find_package(Python3 QUIET COMPONENTS Interpreter)
if(NOT TENSORKIT_BUILD_TESTS OR NOT Python3_FOUND)
  return()
endif()

foreach(device IN ITEMS cpu vulkan cuda)
  add_test(NAME diffusion_${device}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/reference/program_test.py
                   $<TARGET_FILE:tk-diffusion> ${device})
  set_tests_properties(diffusion_${device} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
