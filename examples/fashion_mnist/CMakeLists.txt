find_package(ZLIB REQUIRED)

add_library(fashion_mnist_dataset OBJECT dataset.cpp)
target_link_libraries(fashion_mnist_dataset PRIVATE tensorkit_program_options ZLIB::ZLIB)

tensorkit_add_program(fashion_mnist SOURCES main.cpp cpu.cpp VULKAN vulkan.cpp
                      LIBRARIES fashion_mnist_dataset CLI11::CLI11)
if(TENSORKIT_ALL_CUDA)
  tensorkit_add_backends(fashion_mnist CUDA cuda.cu)
endif()

if(NOT TENSORKIT_BUILD_TESTS)
  return()
endif()

find_package(GTest REQUIRED)
tensorkit_add_program(fashion_mnist_dataset_test SOURCES dataset_test.cpp
                      LIBRARIES fashion_mnist_dataset GTest::gtest_main ZLIB::ZLIB)
add_test(NAME fashion_mnist_dataset COMMAND fashion_mnist_dataset_test)

function(add_example_test name expected)
  add_test(NAME fashion_mnist_${name} COMMAND fashion_mnist ${ARGN})
  set_tests_properties(fashion_mnist_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
                                                        SKIP_REGULAR_EXPRESSION "no [A-Za-z]+ device")
endfunction()

add_example_test(missing_data "nowhere/train-images-idx3-ubyte.gz: No such file" --data nowhere)
# As octal, these would be refused before the data is looked for.
add_example_test(leading_zeros "No such file" --data nowhere --images 08 --epochs 08 --batch 09 --seed 09)
add_example_test(cpu "test accuracy 8[5-9]" --device cpu --epochs 1)
# Short enough for a software driver. The last batch is not full.
foreach(device IN ITEMS vulkan cuda)
  add_example_test(${device} "test accuracy (6[5-9]|7[0-9])" --device ${device} --epochs 1 --images 1000)
endforeach()
