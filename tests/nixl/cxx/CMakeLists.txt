set(CMAKE_CXX_STANDARD 20)

add_executable(test_nixl_cxx cases.cpp)
target_link_libraries(test_nixl_cxx PRIVATE nixl nixl_common ${CMOCKA} Threads::Threads)
target_compile_options(test_nixl_cxx PRIVATE -O0 -g1)
tow_test(nixl_cxx COMMAND test_nixl_cxx)

# It has no run path, so LD_LIBRARY_PATH decides whose libraries it runs on.
if(NOT TOW_SANITIZE)
  add_executable(nixl_cxx_script script.cpp)
  target_link_libraries(nixl_cxx_script PRIVATE nixl ${CMAKE_DL_LIBS})
  target_compile_options(nixl_cxx_script PRIVATE -O0 -g1)
  set_target_properties(nixl_cxx_script PROPERTIES SKIP_BUILD_RPATH ON)
endif()
