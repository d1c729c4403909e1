# Defines tensorkit::vulkan and tensorkit::cuda where their dependencies are found. The source tree
# and the installed package both include this file, so a package offers what the machine that uses
# it has, whatever the machine that built it had.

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
