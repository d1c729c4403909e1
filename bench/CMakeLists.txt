# cases/   the table of cases, shared by every program
# ops/     how tensorkit runs them; compiled into bench_cpu, bench_vulkan and bench_cuda
# peers/   how other libraries run them; ggml is found through -Dggml_ROOT=<prefix>

set(TENSORKIT_BENCH_FAMILIES "*" CACHE STRING "Files of bench/ops to build, such as map;reduce")

option(TENSORKIT_BENCH_F16 "Build every op for f16 too, which only the sweep draws" OFF)
if(TENSORKIT_BENCH_F16)
  add_compile_definitions(TENSORKIT_BENCH_F16)
endif()

find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ggml QUIET CONFIG)

tensorkit_add_program(planner_bench LIBRARIES benchmark::benchmark)

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_library(bench_harness OBJECT harness/harness.cpp ${cases})
target_include_directories(bench_harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_harness PRIVATE tensorkit_program_options benchmark::benchmark
                                            CLI11::CLI11)

function(add_bench name)
  tensorkit_add_program(bench_${name} ${ARGN} LIBRARIES bench_harness)
endfunction()

list(TRANSFORM TENSORKIT_BENCH_FAMILIES REPLACE ".+" "ops/\\0.cpp" OUTPUT_VARIABLE patterns)
file(GLOB runner_files CONFIGURE_DEPENDS harness/runner.cpp ${patterns})
tensorkit_batches(runners runners cpp ${runner_files})

add_bench(cpu SOURCES ${runners})
add_bench(eigen SOURCES peers/eigen.cpp)

if(TARGET tensorkit::vulkan)
  add_bench(vulkan SOURCES ${runners} LIBRARIES tensorkit::vulkan)
  target_compile_definitions(bench_vulkan PRIVATE TENSORKIT_BENCH_VULKAN)
endif()

if(TARGET tensorkit::cuda)
  tensorkit_batches(cuda_runners runners cu ${runner_files})
  add_bench(cuda SOURCES ${cuda_runners} LIBRARIES tensorkit::cuda)
  target_compile_definitions(bench_cuda PRIVATE TENSORKIT_BENCH_CUDA)
  add_bench(cub SOURCES peers/cub.cu LIBRARIES tensorkit::cuda)
endif()

if(TARGET ggml::ggml-cpu)
  add_bench(ggml_cpu SOURCES peers/ggml.cpp LIBRARIES ggml::ggml-cpu ggml::ggml-base)
endif()
if(TARGET ggml::ggml-vulkan)
  add_bench(ggml_vulkan SOURCES peers/ggml.cpp LIBRARIES ggml::ggml-vulkan ggml::ggml-base)
  target_compile_definitions(bench_ggml_vulkan PRIVATE TENSORKIT_BENCH_VULKAN)
endif()
