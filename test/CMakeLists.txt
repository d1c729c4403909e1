# Tests are found by their place and name, so adding one needs no change here:
#
#   unit/*_test.cpp          need no device; they make unit_tests
#   conformance/*_test.cpp   compiled once for each back end, into conformance_<back end>
#   cpu/, vk/, cuda/         tests of one back end, which join its conformance program
#   ranks/                   MPI and NCCL, listed in that folder
#   *_property_test.*        in any of these; they need RapidCheck
#   dlpack_test.cpp          needs dlpack.h
#   compile_errors/*.cpp     one mistake each; the first line is "// error: <expected text>"
#
# Several files are compiled as one, so their names at file scope must not collide.

set(TENSORKIT_VULKAN_TOOLS "" CACHE PATH
    "Prefix with newer Vulkan headers, lavapipe and validation layers to test with as well")
option(TENSORKIT_TEST_VARIANTS "Also test with BLAS, and on Vulkan with features off" OFF)

find_package(GTest REQUIRED)
find_package(rapidcheck QUIET)
if(NOT rapidcheck_FOUND)
  message(STATUS "tensorkit: RapidCheck was not found, so the property tests are left out")
endif()

find_path(TENSORKIT_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
include(manual/extract.cmake)

# Compiling takes far longer than running.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")

function(find_tests result)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  if(NOT rapidcheck_FOUND)
    list(FILTER files EXCLUDE REGEX "_property_test\\.[a-z]+$")
  endif()
  if(NOT TENSORKIT_DLPACK_INCLUDE_DIR)
    list(FILTER files EXCLUDE REGEX "dlpack_test\\.cpp$")
  endif()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(
    ${name} PRIVATE tensorkit_program_options GTest::gtest_main
                    $<TARGET_NAME_IF_EXISTS:GTest::gmock> $<TARGET_NAME_IF_EXISTS:rapidcheck>)
endfunction()

function(add_conformance_program backend extension)
  tensorkit_batches(batches conformance_${backend} ${extension} ${ARGN})
  add_test_program(conformance_${backend} ${batches})
  string(TOUPPER ${backend} macro_suffix)
  target_compile_definitions(conformance_${backend} PRIVATE TENSORKIT_TEST_${macro_suffix})
  target_link_libraries(conformance_${backend}
                        PRIVATE $<TARGET_NAME_IF_EXISTS:tensorkit::${backend}>)
endfunction()

# Runs conformance_vulkan in the given environment. A validation message fails the run.
function(add_vulkan_run name)
  add_test(NAME ${name} COMMAND conformance_vulkan WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARGN}"
                                          FAIL_REGULAR_EXPRESSION "VUID-;SYNC-HAZARD")
endfunction()

# Adds a test that only parses a file. Further arguments go to the compiler first.
function(add_syntax_test name file)
  add_test(
    NAME ${name}
    COMMAND
      ${CMAKE_CXX_COMPILER} ${ARGN} -std=c++20 -fsyntax-only -x c++ ${file}
      "-I$<JOIN:$<TARGET_PROPERTY:tensorkit,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
    COMMAND_EXPAND_LISTS)
endfunction()

# ---- CUDA, first because it takes longest to compile

if(TENSORKIT_ALL_CUDA)
  find_tests(cuda_tests conformance/*_test.cpp cuda/*_test.cu)
else()
  find_tests(cuda_tests conformance/check_test.cpp cuda/*_test.cu)
endif()
if(TARGET tensorkit::cuda AND cuda_tests)
  extract_manual(${CMAKE_CURRENT_BINARY_DIR}/manual.cu ${PROJECT_SOURCE_DIR}/docs/cuda.md)
  add_conformance_program(cuda cu ${cuda_tests} ${CMAKE_CURRENT_BINARY_DIR}/manual.cu)
  # Apart, since a run that is marked skipped cannot fail.
  add_test(NAME cuda_build COMMAND conformance_cuda --gtest_filter=CudaBuild.*)
  add_test(NAME conformance_cuda COMMAND conformance_cuda WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(conformance_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "no CUDA device")
endif()

# ---- Vulkan

find_tests(vulkan_tests conformance/*_test.cpp vk/*_test.cpp)
if(TARGET tensorkit::vulkan AND vulkan_tests)
  add_conformance_program(vulkan cpp ${vulkan_tests})

  set(lavapipe_names lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json lvp_icd.json)
  find_file(TENSORKIT_VULKAN_DRIVER NAMES ${lavapipe_names} PATH_SUFFIXES share/vulkan/icd.d
            DOC "Manifest of the Vulkan driver to test on; empty for the best device present")
  set(driver)
  if(TENSORKIT_VULKAN_DRIVER)
    set(driver VK_ICD_FILENAMES=${TENSORKIT_VULKAN_DRIVER})
  endif()
  add_vulkan_run(conformance_vulkan ${driver})

  file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
  list(FILTER pages EXCLUDE REGEX "/cuda\\.md$")
  if(NOT TARGET tensorkit::mpi)
    list(FILTER pages EXCLUDE REGEX "/several-devices\\.md$")
  endif()
  extract_manual(${CMAKE_CURRENT_BINARY_DIR}/manual.cpp ${pages})
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_flags)
  add_syntax_test(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.cpp -I${Vulkan_INCLUDE_DIR} ${mpi_flags})
endif()

if(TARGET conformance_vulkan AND TENSORKIT_TEST_VARIANTS)
  # The other runs change the driver's features, and so leave out what only composes kernels.
  set(composed OpReference* OpProperty* Conv/* GroupNorm* Pooling* LayerNorm* CrossEntropy* Autograd*
               Training* Fit* *LittleStack* *GridAxisHolds*)
  list(JOIN composed : composed)
  set(kernels GTEST_FILTER=-${composed})
  add_vulkan_run(conformance_vulkan_minimal ${driver} ${kernels} TENSORKIT_TEST_VULKAN_MINIMAL=1)
  foreach(feature IN ITEMS narrow_storage subgroups)
    add_vulkan_run(conformance_vulkan_without_${feature} ${driver} GTEST_FILTER=RmsNorm*:Rope*
                   TENSORKIT_TEST_VULKAN_WITHOUT=${feature})
  endforeach()
  add_vulkan_run(conformance_vulkan_checked ${driver} TENSORKIT_CHECK=1
                 GTEST_FILTER=CheckMode*:Autograd*:Rope*:Conv/*.Replays:-*LittleStack*)

  if(TENSORKIT_VULKAN_TOOLS)
    find_file(newer_lavapipe NAMES ${lavapipe_names} PATHS ${TENSORKIT_VULKAN_TOOLS}/share/vulkan/icd.d
              REQUIRED NO_DEFAULT_PATH NO_CACHE)
    add_vulkan_run(
      conformance_vulkan_newer ${kernels}:Softmax*:Repeat*:*ExtremesOf* VK_ICD_FILENAMES=${newer_lavapipe}
      VK_LAYER_PATH=${TENSORKIT_VULKAN_TOOLS}/share/vulkan/explicit_layer.d
      LD_LIBRARY_PATH=${TENSORKIT_VULKAN_TOOLS}/lib)
    # The longest runs start first.
    set_tests_properties(conformance_vulkan conformance_vulkan_newer PROPERTIES COST 300)
  endif()
endif()

# ---- CPU

find_tests(cpu_tests conformance/*_test.cpp cpu/*_test.cpp)
if(cpu_tests)
  add_conformance_program(cpu cpp ${cpu_tests})
  if(TENSORKIT_DLPACK_INCLUDE_DIR)
    target_include_directories(conformance_cpu SYSTEM PRIVATE ${TENSORKIT_DLPACK_INCLUDE_DIR})
  endif()
  add_test(NAME conformance_cpu COMMAND conformance_cpu WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

find_package(BLAS QUIET)
find_path(TENSORKIT_CBLAS_INCLUDE_DIR cblas.h)
if(TENSORKIT_TEST_VARIANTS AND BLAS_FOUND AND TENSORKIT_CBLAS_INCLUDE_DIR)
  add_test_program(blas_cpu conformance/matmul_test.cpp)
  target_compile_definitions(blas_cpu PRIVATE TENSORKIT_TEST_CPU TENSORKIT_USE_BLAS)
  target_include_directories(blas_cpu SYSTEM PRIVATE ${TENSORKIT_CBLAS_INCLUDE_DIR})
  target_link_libraries(blas_cpu PRIVATE BLAS::BLAS)
  add_test(NAME blas_cpu COMMAND blas_cpu)
endif()

# ---- No device

find_tests(unit_tests unit/*_test.cpp)
if(unit_tests)
  add_test_program(unit_tests ${unit_tests})
  add_test(NAME unit_tests COMMAND unit_tests)
endif()

add_executable(restricted_host unit/restricted_host.cpp)
target_link_libraries(restricted_host PRIVATE tensorkit_program_options)
target_compile_options(restricted_host PRIVATE -fno-exceptions -O0)
add_test(NAME restricted_host COMMAND restricted_host)

find_tests(mistakes compile_errors/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${mistakes})
foreach(file IN LISTS mistakes)
  file(READ ${file} source)
  if(NOT source MATCHES "^// error: ([^\n]+)")
    message(FATAL_ERROR "${file} must begin with \"// error: <expected text>\"")
  endif()
  # Characters that mean something in a pattern or a list match any character.
  string(REGEX REPLACE "[][;()^$*+?|\\]" "." expected "${CMAKE_MATCH_1}")
  cmake_path(GET file STEM mistake)
  add_syntax_test(compile_error_${mistake} ${file})
  set_tests_properties(compile_error_${mistake} PROPERTIES PASS_REGULAR_EXPRESSION
                                                           "error: [^\n]*${expected}")
endforeach()

add_subdirectory(peers)
add_subdirectory(ranks)
