# What `cmake --install` and CPack give. Both descriptions of the library find it relative to
# themselves, so the tree may be moved.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Towline)

install(TARGETS towline nixl_capi EXPORT Towline INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tow)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY packaging/grafana DESTINATION ${CMAKE_INSTALL_DATADIR}/towline)

install(EXPORT Towline NAMESPACE Towline:: FILE TowlineConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(TowlineConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/TowlineConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(packaging/towline.pc.in towline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/towline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Towline project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, libexpat1, libhwloc15")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libucx0, libfabric1")
include(CPack)
