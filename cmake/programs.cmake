# How the project's own tests, examples and benchmarks are compiled. None of it reaches a host.

set(TENSORKIT_ARCH native CACHE STRING "-march of the project's programs; empty for the default")
option(TENSORKIT_WERROR "Treat warnings in the project's programs as errors" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT TARGET tensorkit::vulkan)
  message(STATUS "tensorkit: building without Vulkan")
endif()

if(TARGET tensorkit::cuda)
  execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
  string(COMPARE NOTEQUAL "${gpus}" "" has_nvidia_gpu)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(architectures 90-real)
    if(has_nvidia_gpu AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.24)
      set(architectures native)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures")
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
  option(TENSORKIT_ALL_CUDA
         "Compile every test and example for CUDA, not only a sample; nvcc is slow" ${has_nvidia_gpu})
else()
  message(STATUS "tensorkit: building without CUDA")
endif()

add_library(tensorkit_program_options INTERFACE)
target_link_libraries(tensorkit_program_options INTERFACE tensorkit::tensorkit)
if(NOT MSVC)
  set(host_flags -Wall -Wextra -Wshadow)
  if(TENSORKIT_ARCH)
    list(APPEND host_flags -march=${TENSORKIT_ARCH})
  endif()
  set(nvcc_flags)
  if(TENSORKIT_WERROR)
    list(APPEND host_flags -Werror)
    set(nvcc_flags --Werror=all-warnings)
  endif()
  list(JOIN host_flags "," forwarded_flags)
  # The code that nvcc hands to the host compiler does not pass -Wpedantic.
  target_compile_options(
    tensorkit_program_options
    INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${host_flags};-Wpedantic>"
              "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags};-Xcompiler=${forwarded_flags}>")
endif()

# The environment of tests that start ranks. It keeps Open MPI to this machine's shared memory and
# loopback, and lets it run as root and on busy cores.
set(tensorkit_local_mpi
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 NCCL_SOCKET_IFNAME=lo)

# tensorkit_batches(<result> <name> <extension> <file>...)
#
# Writes one source a core, which include the files between them. Most compile time goes into the
# headers and into kernels that many files share, and a batch pays for those once.
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
function(tensorkit_batches result name extension)
  set(batch 0)
  set(sources)
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    string(APPEND batch_${batch} "#include \"${file}\"\n")
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}_${batch}.${extension})
    if(NOT source IN_LIST sources)
      list(APPEND sources ${source})
    endif()
    math(EXPR batch "(${batch} + 1) % ${cores}")
  endforeach()
  set(batch 0)
  foreach(source IN LISTS sources)
    file(CONFIGURE OUTPUT ${source} CONTENT "${batch_${batch}}")
    math(EXPR batch "${batch} + 1")
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# tensorkit_add_backends(<target> [VULKAN <file>...] [CUDA <file>...])
#
# The files join the target where their back end is available, and then all of its files see
# TENSORKIT_HAVE_VULKAN or TENSORKIT_HAVE_CUDA defined.
function(tensorkit_add_backends name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "VULKAN;CUDA")
  foreach(backend IN ITEMS vulkan cuda)
    string(TOUPPER ${backend} keyword)
    if(arg_${keyword} AND TARGET tensorkit::${backend})
      target_sources(${name} PRIVATE ${arg_${keyword}})
      target_compile_definitions(${name} PRIVATE TENSORKIT_HAVE_${keyword})
      target_link_libraries(${name} PRIVATE tensorkit::${backend})
    endif()
  endforeach()
endfunction()

# tensorkit_add_program(<name> [SOURCES <file>...] [VULKAN <file>...] [CUDA <file>...]
#                       [LIBRARIES <target>...])
#
# Adds one executable over all the available back ends. SOURCES defaults to <name>.cpp.
function(tensorkit_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;VULKAN;CUDA;LIBRARIES")
  if(NOT arg_SOURCES)
    set(arg_SOURCES ${name}.cpp)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE tensorkit_program_options ${arg_LIBRARIES})
  tensorkit_add_backends(${name} VULKAN ${arg_VULKAN} CUDA ${arg_CUDA})
endfunction()
