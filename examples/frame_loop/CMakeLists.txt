if(NOT TARGET tensorkit::vulkan)
  return()
endif()

tensorkit_add_program(frame_loop LIBRARIES tensorkit::vulkan)

if(TENSORKIT_BUILD_TESTS)
  add_test(NAME frame_loop COMMAND frame_loop)
  set(validation VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                 VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
  set_tests_properties(
    frame_loop PROPERTIES ENVIRONMENT "${validation}" PASS_REGULAR_EXPRESSION "frame 300: loss 0\\.00[0-2]"
                          FAIL_REGULAR_EXPRESSION "VUID-;SYNC-HAZARD")
endif()
