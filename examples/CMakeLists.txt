find_package(CLI11 REQUIRED)

add_subdirectory(diffusion)
add_subdirectory(fashion_mnist)
add_subdirectory(frame_loop)
add_subdirectory(llama)
