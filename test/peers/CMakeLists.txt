# The target compare_with_peers runs every op on each back end that has a device, and compares it
# with PyTorch, and with ggml if that is found. Nothing here is built by default.
#
#   cmake -B build -DPython3_EXECUTABLE=<a Python with torch> -Dggml_ROOT=<prefix>
#   cmake --build build --target compare_with_peers

find_package(Python3 QUIET COMPONENTS Interpreter)
find_package(ggml QUIET CONFIG)

# A source file has one language, so nvcc gets it through a file that includes it.
file(CONFIGURE OUTPUT run_ops.cu CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/run_ops.cpp\"\n")
set(cpu_source run_ops.cpp)
set(vulkan_source run_ops.cpp)
set(cuda_source ${CMAKE_CURRENT_BINARY_DIR}/run_ops.cu)

set(arguments)
foreach(backend IN ITEMS cpu vulkan cuda)
  if(backend STREQUAL "cpu" OR TARGET tensorkit::${backend})
    add_executable(run_ops_${backend} EXCLUDE_FROM_ALL ${${backend}_source})
    string(TOUPPER ${backend} macro_suffix)
    target_compile_definitions(run_ops_${backend} PRIVATE TENSORKIT_TEST_${macro_suffix})
    target_include_directories(run_ops_${backend} PRIVATE ..)
    target_link_libraries(run_ops_${backend} PRIVATE tensorkit_program_options GTest::gtest
                                                     $<TARGET_NAME_IF_EXISTS:tensorkit::${backend}>)
    list(APPEND arguments $<TARGET_FILE:run_ops_${backend}>)
  endif()
endforeach()
if(TARGET ggml::ggml-cpu)
  list(APPEND arguments --ggml $<TARGET_FILE:ggml::ggml-cpu>)
endif()

add_custom_target(
  compare_with_peers
  COMMAND ${CMAKE_COMMAND} -E env TENSORKIT_TEST_NO_VALIDATION=1 ${Python3_EXECUTABLE} -B
          ${CMAKE_CURRENT_SOURCE_DIR}/check_ops.py ${arguments}
  USES_TERMINAL)

# The target check_dlpack exchanges tensors with PyTorch.
if(TENSORKIT_DLPACK_INCLUDE_DIR)
  file(CONFIGURE OUTPUT dlpack_bridge.cu
       CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/dlpack_bridge.cpp\"\n")
  set(cpu_source dlpack_bridge.cpp)
  set(cuda_source ${CMAKE_CURRENT_BINARY_DIR}/dlpack_bridge.cu)
  set(commands)
  foreach(backend IN ITEMS cpu cuda)
    if(backend STREQUAL "cpu" OR TARGET tensorkit::${backend})
      add_library(dlpack_bridge_${backend} MODULE EXCLUDE_FROM_ALL ${${backend}_source})
      target_include_directories(dlpack_bridge_${backend} SYSTEM
                                 PRIVATE ${TENSORKIT_DLPACK_INCLUDE_DIR})
      target_link_libraries(dlpack_bridge_${backend}
                            PRIVATE tensorkit_program_options $<TARGET_NAME_IF_EXISTS:tensorkit::${backend}>)
      list(APPEND commands COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_dlpack.py
           ${backend} $<TARGET_FILE:dlpack_bridge_${backend}>)
    endif()
  endforeach()
  add_custom_target(check_dlpack ${commands} USES_TERMINAL)
endif()
