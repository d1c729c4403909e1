find_package(nlohmann_json 3.10 REQUIRED)

# The tests link this too, so the model is compiled once for each back end.
add_library(llama_trainers STATIC config.cpp cpu.cpp devices.cpp files.cpp progress.cpp run.cpp
                                  samples.cpp team.cpp)
target_link_libraries(llama_trainers PUBLIC tensorkit_program_options nlohmann_json::nlohmann_json)
tensorkit_add_backends(llama_trainers VULKAN vulkan.cpp)
if(TENSORKIT_ALL_CUDA)
  tensorkit_add_backends(llama_trainers CUDA cuda.cu)
endif()
if(TARGET tensorkit::mpi)
  target_compile_definitions(llama_trainers PRIVATE TENSORKIT_HAVE_MPI)
  target_link_libraries(llama_trainers PRIVATE tensorkit::mpi)
  if(TENSORKIT_ALL_CUDA AND TARGET tensorkit::nccl)
    target_compile_definitions(llama_trainers PRIVATE TENSORKIT_HAVE_NCCL)
    target_link_libraries(llama_trainers PRIVATE tensorkit::nccl)
  endif()
endif()
tensorkit_add_program(tk-llama SOURCES main.cpp LIBRARIES llama_trainers CLI11::CLI11)

# The optimiser's time goes where it pays: to the CPU's kernels and the conversion of weights.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT MSVC)
  set_source_files_properties(cpu.cpp files.cpp PROPERTIES COMPILE_OPTIONS -O2)
  set_source_files_properties(run.cpp vulkan.cpp PROPERTIES COMPILE_OPTIONS -O1)
  set_source_files_properties(config.cpp devices.cpp main.cpp team.cpp model_test.cpp
                              program_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
  string(REPLACE -O3 -O1 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
endif()

if(NOT TENSORKIT_BUILD_TESTS)
  return()
endif()

find_package(GTest REQUIRED)
tensorkit_add_program(llama_test SOURCES model_test.cpp program_test.cpp LIBRARIES llama_trainers
                                                                                   GTest::gmock_main)
target_include_directories(llama_test PRIVATE ${PROJECT_SOURCE_DIR}/test)
target_compile_definitions(llama_test PRIVATE TENSORKIT_LLAMA="$<TARGET_FILE:tk-llama>")
add_dependencies(llama_test tk-llama)

add_test(NAME llama_cpu COMMAND llama_test --gtest_filter=-Gpu*:Ranks.*)
if(TARGET tensorkit::mpi AND MPIEXEC_EXECUTABLE)
  target_compile_definitions(llama_test PRIVATE TENSORKIT_MPIEXEC="${MPIEXEC_EXECUTABLE}")
  add_test(NAME llama_mpi COMMAND llama_test --gtest_filter=Ranks.*)
  set_tests_properties(llama_mpi PROPERTIES ENVIRONMENT "${tensorkit_local_mpi}" TIMEOUT 600)
endif()
foreach(device IN ITEMS vulkan cuda)
  set(name llama_${device})
  add_test(NAME ${name} COMMAND llama_test --gtest_filter=Gpu*/${device})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${tensorkit_local_mpi}"
                                          SKIP_REGULAR_EXPRESSION "SKIPPED")
endforeach()
