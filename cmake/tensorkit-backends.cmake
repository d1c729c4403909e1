# Defines tensorkit::vulkan, ::cuda, ::nccl and ::mpi where their dependencies are found. The source
# tree and the installed package both include this file, so a package offers what the machine that
# uses it has, whatever the machine that built it had.

if(NOT DEFINED TENSORKIT_WITH_VULKAN OR TENSORKIT_WITH_VULKAN)
  # The loader is opened at run time. FindVulkan would insist on its library.
  find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_raii.hpp HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
  if(Vulkan_INCLUDE_DIR AND NOT TARGET tensorkit::vulkan)
    add_library(tensorkit::vulkan INTERFACE IMPORTED GLOBAL)
    target_include_directories(tensorkit::vulkan INTERFACE ${Vulkan_INCLUDE_DIR})
    target_link_libraries(tensorkit::vulkan INTERFACE tensorkit::tensorkit ${CMAKE_DL_LIBS})
  endif()
endif()

if(NOT DEFINED TENSORKIT_WITH_CUDA OR TENSORKIT_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND TARGET CUDA::cublasLt AND NOT TARGET tensorkit::cuda)
    add_library(tensorkit::cuda INTERFACE IMPORTED GLOBAL)
    # The runtime is shared or static as the host's own target has it, so a program gets one copy.
    target_link_libraries(
      tensorkit::cuda
      INTERFACE
        tensorkit::tensorkit
        CUDA::cublasLt
        $<IF:$<STREQUAL:$<UPPER_CASE:$<TARGET_PROPERTY:CUDA_RUNTIME_LIBRARY>>,SHARED>,CUDA::cudart,CUDA::cudart_static>
    )
    # Later versions of CMake derive this flag from cxx_std_20.
    if(CMAKE_VERSION VERSION_LESS 3.25.2)
      target_compile_options(tensorkit::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    endif()
  endif()
endif()

if(TARGET tensorkit::cuda AND NOT TARGET tensorkit::nccl)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT
            PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_ROOT PATH_SUFFIXES lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    add_library(tensorkit::nccl INTERFACE IMPORTED GLOBAL)
    target_include_directories(tensorkit::nccl INTERFACE ${NCCL_INCLUDE_DIR})
    target_link_libraries(tensorkit::nccl INTERFACE tensorkit::cuda ${NCCL_LIBRARY})
  endif()
endif()

if(NOT DEFINED TENSORKIT_WITH_MPI OR TENSORKIT_WITH_MPI)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND AND NOT TARGET tensorkit::mpi)
    add_library(tensorkit::mpi INTERFACE IMPORTED GLOBAL)
    target_link_libraries(tensorkit::mpi INTERFACE tensorkit::tensorkit MPI::MPI_CXX)
  endif()
endif()
