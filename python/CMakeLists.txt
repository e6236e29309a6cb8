find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS ext/*.c)
add_library(python_core MODULE ${extension_sources})
target_include_directories(python_core SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(python_core PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(python_core PRIVATE mooncake_engine nixl_model towline)
target_link_options(python_core PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/ext/core.map)
set_target_properties(python_core PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
                      INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS python_core DESTINATION towline)
  install(TARGETS nixl_capi DESTINATION towline/lib)
  # A wheel cannot hold links, so the library goes in once, under the name that programs ask for.
  install(PROGRAMS $<TARGET_FILE:towline> DESTINATION towline/lib RENAME libtowline.so.0)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION towline)
  install(TARGETS tow DESTINATION towline/lib)
  if(TOW_WHEEL_EXTRA) # from packaging/wheel/build.sh
    install(DIRECTORY ${TOW_WHEEL_EXTRA}/package/ DESTINATION towline USE_SOURCE_PERMISSIONS)
    install(DIRECTORY ${TOW_WHEEL_EXTRA}/licenses DESTINATION ${SKBUILD_METADATA_DIR})
  endif()
endif()
