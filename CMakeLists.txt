cmake_minimum_required(VERSION 3.20)
project(towline VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Moves KV caches and model weights between LLM inference processes")

option(TOW_TESTS "Build the tests, examples and benchmarks" OFF)
option(TOW_FUZZ "Build the fuzz targets; needs clang" OFF)
option(TOW_NIXL_CXX "Build NIXL's C++ API, if there is a compiler of C++20" ON)
option(TOW_COMPLETE "Fail, rather than leave out a feature whose library is missing" OFF)
option(TOW_WERROR "Treat warnings as errors" OFF)
set(TOW_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O3 -g")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(OpenSSL 1.1.1 REQUIRED)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
                    -Wno-unused-parameter -Wno-missing-field-initializers
                    $<$<BOOL:${TOW_WERROR}>:-Werror>)
if(TOW_FUZZ)
  set(TOW_SANITIZE address,undefined,fuzzer-no-link)
endif()
if(TOW_SANITIZE)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g")
  add_compile_options(-fsanitize=${TOW_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TOW_SANITIZE})
endif()

include(dependencies.cmake)
include(packaging/notice.cmake)
# This file reads a few lines once, so it is made small and quick to compile.
set_source_files_properties(src/nixl/model/toml.cpp PROPERTIES COMPILE_OPTIONS "-Os;-g1")

function(tow_sources variable)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.c" OUTPUT_VARIABLE c_files)
  list(TRANSFORM c_files APPEND pp OUTPUT_VARIABLE cpp_files)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${c_files} ${cpp_files})
  list(REMOVE_ITEM found ${sources_left_out})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

tow_sources(base_sources base net)
add_library(tow_base OBJECT ${base_sources})
target_include_directories(tow_base PUBLIC include src)
target_link_libraries(tow_base PUBLIC OpenSSL::SSL OpenSSL::Crypto tow_libraries)
target_compile_definitions(tow_base PRIVATE TOW_VERSION="${PROJECT_VERSION}")

tow_sources(engine_sources lists devices schedule engines backends memory metadata peers
            requests agent exchange export tensors versions)
add_library(tow_engine OBJECT ${engine_sources})
target_link_libraries(tow_engine PUBLIC tow_base OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(tow_engine PRIVATE TOW_IN_WHEEL=$<BOOL:${SKBUILD}>)

# The one engine of a process. Every front end links to it.
add_library(towline SHARED)
configure_file(src/towline.map.in towline.map @ONLY)
target_link_libraries(towline PRIVATE tow_engine tow_base)
target_include_directories(towline PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The workers may outlive a dlclose.
target_link_options(towline PRIVATE -Wl,--version-script=${PROJECT_BINARY_DIR}/towline.map
                    -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
set_target_properties(towline PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${PROJECT_BINARY_DIR}/towline.map)

# The same in an archive, for tests of the internals.
add_library(towline_static STATIC)
target_link_libraries(towline_static PUBLIC tow_engine tow_base)

# Front ends share some private headers with the engine, and call it without a stub in between.
add_library(tow_front_end INTERFACE)
target_include_directories(tow_front_end INTERFACE include src)
target_compile_options(tow_front_end INTERFACE -fno-plt)
# Only the engine of its own release will do, so its run path goes before LD_LIBRARY_PATH.
target_link_options(tow_front_end INTERFACE -Wl,--disable-new-dtags)
target_link_libraries(tow_front_end INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# NIXL's semantics, which its C, C++ and Python APIs share.
tow_sources(nixl_model_sources nixl/model)
add_library(nixl_model STATIC ${nixl_model_sources})
target_link_libraries(nixl_model PUBLIC tow_front_end)
if(TOML_HEADERS)
  target_include_directories(nixl_model SYSTEM PRIVATE ${TOML_HEADERS})
endif()

# It finds libtowline in its own folder, so the two can be copied to wherever NIXL's library was.
tow_sources(nixl_capi_sources nixl/capi)
add_library(nixl_capi SHARED ${nixl_capi_sources})
target_link_libraries(nixl_capi PRIVATE nixl_model towline)
set_target_properties(nixl_capi PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
target_include_directories(nixl_capi PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(nixl_capi PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/nixl/capi.map
                    -Wl,-z,nodelete)

# Mooncake's transfer engine, for its Python package.
tow_sources(mooncake_sources mooncake)
add_library(mooncake_engine STATIC ${mooncake_sources})
target_link_libraries(mooncake_engine PUBLIC tow_front_end)

if(nixl_cxx)
  add_subdirectory(src/nixl/cxx)
endif()

tow_sources(cli_sources cli)
add_executable(tow ${cli_sources})
target_link_libraries(tow PRIVATE tow_front_end towline OpenSSL::Crypto)
# The engine's own libraries may lie where the linker does not look.
target_link_options(tow PRIVATE -Wl,--allow-shlib-undefined)
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tow PROPERTIES INSTALL_RPATH $ORIGIN:$ORIGIN/${to_libraries}
                      BUILD_WITH_INSTALL_RPATH ON)
list(TRANSFORM features_left_out REPLACE "(.+)" "  \\1\\\\n" OUTPUT_VARIABLE lines)
list(JOIN lines "" lines)
set_source_files_properties(src/cli/info.c PROPERTIES COMPILE_DEFINITIONS "TOW_LEFT_OUT=\"${lines}\"")

# With the tests it is built too, for the compiler's and the linter's sake.
if(SKBUILD OR (TOW_TESTS AND NOT TOW_SANITIZE))
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  include(packaging/install.cmake)
endif()

if(TOW_FUZZ OR (TOW_TESTS AND NOT TOW_SANITIZE))
  add_subdirectory(tests/fuzz)
endif()

if(TOW_TESTS)
  enable_testing()
  # The stand-ins for missing libraries are compiled too, for the linter's sake.
  add_library(tow_stand_ins OBJECT ${sources_left_out})
  target_link_libraries(tow_stand_ins PRIVATE tow_base)
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
