# NIXL's C++ API. It gets a root of its own, laid out like NVIDIA's, because other projects use the
# names libserdes.so and test_utils.h too. The root is towline/nixl, beside libtowline.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(root ${PROJECT_BINARY_DIR}/towline/nixl)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${root}/lib64)

function(tow_cxx_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PUBLIC include)
  target_compile_options(${name} PRIVATE -g1) # quicker to compile
  target_link_options(${name} PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN:$ORIGIN/../../..)
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/towline/nixl/lib64)
endfunction()

tow_cxx_library(nixl_common runtime.cpp)
tow_cxx_library(serdes serdes.cpp)
target_link_libraries(serdes PRIVATE -Wl,--no-as-needed nixl_common)
tow_cxx_library(nixl_build descriptors.cpp)
target_link_libraries(nixl_build PUBLIC serdes)
tow_cxx_library(nixl agent.cpp call.cpp names.cpp transfer.cpp)
target_link_libraries(nixl PUBLIC nixl_build PRIVATE nixl_model towline)
target_link_options(nixl PRIVATE -Wl,-z,nodelete)
tow_cxx_library(nixl_test_utils test_utils.cpp)
target_link_libraries(nixl_test_utils PRIVATE nixl)

# Builds look for the libraries in lib64 or, as Debian has it, in lib/x86_64-linux-gnu.
configure_file(nixl.pc.in ${root}/lib64/pkgconfig/nixl.pc @ONLY)
file(MAKE_DIRECTORY ${root}/lib)
file(CREATE_LINK ../lib64 ${root}/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/include ${root}/include SYMBOLIC)
install(DIRECTORY include ${root}/lib DESTINATION ${CMAKE_INSTALL_LIBDIR}/towline/nixl)
install(DIRECTORY ${root}/lib64/pkgconfig DESTINATION ${CMAKE_INSTALL_LIBDIR}/towline/nixl/lib64)
