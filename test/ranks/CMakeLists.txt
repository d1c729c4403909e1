# Data-parallel training: MPI on two processes, and NCCL on one GPU.

if(TARGET tensorkit::mpi AND MPIEXEC_EXECUTABLE)
  add_test_program(mpi_test mpi_test.cpp)
  target_include_directories(mpi_test PRIVATE ..)
  target_compile_definitions(mpi_test PRIVATE TENSORKIT_TEST_CPU)
  target_compile_options(mpi_test PRIVATE -O0)
  target_link_libraries(mpi_test PRIVATE tensorkit::mpi)
  add_test(NAME mpi_test COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:mpi_test>)
  set_tests_properties(mpi_test PROPERTIES ENVIRONMENT "${tensorkit_local_mpi}" TIMEOUT 300)
endif()

if(TARGET tensorkit::nccl AND TENSORKIT_ALL_CUDA)
  add_test_program(nccl_test ../cuda/nccl_rank.cu)
  target_include_directories(nccl_test PRIVATE ..)
  target_compile_definitions(nccl_test PRIVATE TENSORKIT_TEST_CUDA)
  target_link_libraries(nccl_test PRIVATE tensorkit::nccl)
  add_test(NAME nccl_test COMMAND nccl_test)
  set_tests_properties(nccl_test PROPERTIES ENVIRONMENT "${tensorkit_local_mpi}"
                                            SKIP_REGULAR_EXPRESSION "no CUDA device")
endif()
