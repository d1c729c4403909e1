# Install rules, the package that find_package(tensorkit) reads, and CPack's archives.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/tensorkit)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tensorkit TYPE INCLUDE)
install(TARGETS tensorkit EXPORT tensorkit-targets)
install(EXPORT tensorkit-targets NAMESPACE tensorkit:: DESTINATION ${package_dir})

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/tensorkit-config.cmake.in
                              package/tensorkit-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(package/tensorkit-config-version.cmake
                                 COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/package/tensorkit-config.cmake
              ${PROJECT_BINARY_DIR}/package/tensorkit-config-version.cmake
              ${CMAKE_CURRENT_LIST_DIR}/tensorkit-backends.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ ZIP)
  set(CPACK_PACKAGE_FILE_NAME tensorkit-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "/\\\\.[a-z_]*cache/" "^${PROJECT_SOURCE_DIR}/build[^/]*/")
  include(CPack)
endif()
