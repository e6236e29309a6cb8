# Finds the libraries that features need. A feature that lacks one is left out, and a file named
# *_absent.c stands in for it and gives the reason. The results are:
#   tow_libraries      an interface target with the headers and libraries that were found
#   sources_left_out   the source files not to compile
#   features_left_out  one line for each such feature, which `tow info` prints
include(CheckLanguage)
include(CheckSymbolExists)
add_library(tow_libraries INTERFACE)
set(sources_left_out "")
set(features_left_out "")

# Sets `variable` to the header's directory, if it is found.
function(tow_use_header variable header)
  find_path(${variable} ${header})
  if(${variable})
    target_include_directories(tow_libraries SYSTEM INTERFACE ${${variable}})
  endif()
endfunction()

# Sets `variable` to the library, if it and its header are found. Its archive saves a run-time
# dependency, but only if it was compiled as position-independent code.
function(tow_find_library variable name header)
  tow_use_header(${name}_HEADERS ${header})
  find_library(${name}_ARCHIVE lib${name}.a)
  find_library(${name}_LIBRARY ${name})
  if(${name}_ARCHIVE AND NOT DEFINED ${name}_ARCHIVE_FAULT)
    execute_process(
      COMMAND ${CMAKE_C_COMPILER} -shared -o ${CMAKE_BINARY_DIR}/CMakeFiles/${name}_probe.so
              -Wl,--whole-archive ${${name}_ARCHIVE} -Wl,--no-whole-archive
      RESULT_VARIABLE fault OUTPUT_QUIET ERROR_QUIET)
    set(${name}_ARCHIVE_FAULT ${fault} CACHE INTERNAL "")
  endif()
  if(${name}_HEADERS AND ${name}_ARCHIVE AND ${name}_ARCHIVE_FAULT EQUAL 0)
    set(${variable} ${${name}_ARCHIVE} PARENT_SCOPE)
  elseif(${name}_HEADERS)
    set(${variable} ${${name}_LIBRARY} PARENT_SCOPE)
  endif()
endfunction()

# tow_feature(name STAND_IN file SOURCES glob... [LINKS library] NEEDS variable description...)
function(tow_feature name)
  cmake_parse_arguments(PARSE_ARGV 1 feature "" "STAND_IN;LINKS" "SOURCES;NEEDS")
  set(stand_in ${PROJECT_SOURCE_DIR}/src/${feature_STAND_IN})
  set(lacking "")
  while(feature_NEEDS)
    list(POP_FRONT feature_NEEDS variable description)
    if(NOT ${variable})
      list(APPEND lacking ${description})
    endif()
  endwhile()
  list(JOIN lacking " and " lacking)
  set(reason "this build was made without ${lacking}: install what is missing and build again")
  set_source_files_properties(${stand_in} PROPERTIES COMPILE_DEFINITIONS "TOW_ABSENCE=\"${reason}\"")
  if(NOT lacking)
    list(APPEND sources_left_out ${stand_in})
    target_link_libraries(tow_libraries INTERFACE ${feature_LINKS})
  elseif(TOW_COMPLETE OR TOW_TESTS)
    message(FATAL_ERROR "The feature ${name} needs ${lacking}. On Debian, `bash scripts/need.sh "
                        "build` installs all that the build needs; elsewhere it lists that.")
  else()
    list(TRANSFORM feature_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
    file(GLOB sources ${feature_SOURCES})
    list(REMOVE_ITEM sources ${stand_in})
    list(APPEND sources_left_out ${sources})
    list(APPEND features_left_out "${name}: ${reason}")
  endif()
  set(sources_left_out ${sources_left_out} PARENT_SCOPE)
  set(features_left_out ${features_left_out} PARENT_SCOPE)
endfunction()

# These five are loaded at run time, so only their headers are needed.
tow_use_header(CURL_HEADERS curl/curl.h)
tow_use_header(EXPAT_HEADERS expat.h)
tow_use_header(FABRIC_HEADERS rdma/fabric.h)
tow_use_header(HWLOC_HEADERS hwloc.h)
tow_use_header(UCX_HEADERS ucp/api/ucp.h)
if(NOT CURL_HEADERS)
  list(APPEND sources_left_out ${PROJECT_SOURCE_DIR}/src/net/libcurl.c)
endif()

set(ucx_minor 0)
if(UCX_HEADERS)
  file(STRINGS ${UCX_HEADERS}/ucp/api/ucp_version.h ucx_minor REGEX "define UCP_API_MINOR")
  string(REGEX MATCH "[0-9]+" ucx_minor "${ucx_minor}")
endif()
if(ucx_minor GREATER_EQUAL 12)
  set(ucx ON)
endif()
tow_feature(ucx STAND_IN backends/ucx/ucx_absent.c SOURCES backends/ucx/*.c
            NEEDS ucx "the headers of UCX 1.12 or later")
list(REMOVE_ITEM sources_left_out ${PROJECT_SOURCE_DIR}/src/backends/ucx/settings.c)

if(FABRIC_HEADERS)
  file(STRINGS ${FABRIC_HEADERS}/rdma/fi_domain.h fabric REGEX "FI_HMEM_CUDA")
  string(COMPARE NOTEQUAL "${fabric}" "" fabric)
endif()
tow_feature(fabric STAND_IN backends/fabric/fabric_absent.c SOURCES backends/fabric/*.c
            NEEDS fabric "the headers of libfabric 1.11 or later")
list(REMOVE_ITEM sources_left_out ${PROJECT_SOURCE_DIR}/src/backends/fabric/settings.c)

if(HWLOC_HEADERS)
  file(STRINGS ${HWLOC_HEADERS}/hwloc.h hwloc REGEX "int hwloc_topology_set_components")
  string(COMPARE NOTEQUAL "${hwloc}" "" hwloc)
endif()
tow_feature(hwloc STAND_IN net/topology_absent.c SOURCES net/topology.c
            NEEDS hwloc "the headers of hwloc 2.1 or later")

tow_find_library(uring uring liburing.h)
if(uring)
  set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
  set(CMAKE_REQUIRED_INCLUDES ${uring_HEADERS})
  set(CMAKE_REQUIRED_LIBRARIES ${uring})
  check_symbol_exists(io_uring_register_buffers_update_tag liburing.h URING_IS_RECENT)
  unset(CMAKE_REQUIRED_DEFINITIONS)
  unset(CMAKE_REQUIRED_INCLUDES)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
tow_feature(io_uring STAND_IN backends/file/uring_absent.c SOURCES backends/file/uring.c
            LINKS ${uring} NEEDS URING_IS_RECENT "liburing 2.1 or later")

# protobuf-c's generator is a program of its own in older releases, and later a plugin of protoc.
tow_find_library(protobuf protobuf-c protobuf-c/protobuf-c.h)
find_program(PROTOC_C NAMES protoc-c protoc-gen-c)
set(generate ${PROTOC_C})
if(PROTOC_C MATCHES "^(.*)/protoc-gen-c$")
  find_program(PROTOC protoc HINTS ${CMAKE_MATCH_1})
  set(generate "")
  if(PROTOC)
    set(generate ${PROTOC} --plugin=${PROTOC_C})
  endif()
endif()
if(CURL_HEADERS AND protobuf AND generate)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  set(proto ${PROJECT_SOURCE_DIR}/src/exchange/etcd.proto)
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(OUTPUT ${generated}/etcd.pb-c.c ${generated}/etcd.pb-c.h DEPENDS ${proto}
                     COMMAND ${generate} -I${PROJECT_SOURCE_DIR}/src/exchange --c_out=${generated} ${proto})
  add_library(etcd_messages STATIC ${generated}/etcd.pb-c.c)
  target_include_directories(etcd_messages SYSTEM PUBLIC ${generated} ${protobuf-c_HEADERS})
  target_link_libraries(etcd_messages PUBLIC ${protobuf})
  target_compile_definitions(etcd_messages PRIVATE NDEBUG) # Towline never aborts
endif()
tow_feature(etcd STAND_IN exchange/etcd_absent.c
            SOURCES exchange/etcd*.c exchange/follower.c exchange/grpc*.c exchange/publisher.c
                    exchange/split.c exchange/store.c
            LINKS etcd_messages NEEDS CURL_HEADERS "the headers of libcurl" protobuf protobuf-c
            generate "protobuf-c's compiler")

# Its functions are compiled in from the header.
tow_use_header(XXHASH_HEADERS xxhash.h)
if(XXHASH_HEADERS)
  file(STRINGS ${XXHASH_HEADERS}/xxhash.h xxhash REGEX "define XXH_VERSION_(MAJOR +[1-9]|MINOR +([89]|[1-9][0-9]))")
  string(COMPARE NOTEQUAL "${xxhash}" "" xxhash)
endif()
tow_feature(versions STAND_IN versions/hash_absent.c SOURCES versions/hash.c
            NEEDS xxhash "the header of xxHash 0.8 or later")

tow_find_library(jansson jansson jansson.h)
tow_feature(checkpoints STAND_IN tensors/checkpoint/json_absent.c SOURCES tensors/checkpoint/json.c
            LINKS ${jansson} NEEDS jansson jansson)

include(packaging/objects.cmake)

check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()

tow_use_header(TOML_HEADERS toml++/toml.h)
set(toml_needs TOML_HEADERS "the headers of toml++")
if(TOML_HEADERS)
  list(APPEND toml_needs CMAKE_CXX_COMPILER "a C++ compiler")
endif()
tow_feature(nixl.cfg STAND_IN nixl/model/toml_absent.c SOURCES nixl/model/toml.cpp
            NEEDS ${toml_needs})

# NIXL's C++ API is made of whole libraries, so it needs no stand-in. A wheel leaves it out, since
# programs must share their own C++ runtime with it.
unset(nixl_cxx CACHE)
if(TOW_NIXL_CXX AND NOT SKBUILD)
  if(CMAKE_CXX_COMPILER)
    # With a file of C too, since a cross build may find the host's compiler of C++.
    set(top ${PROJECT_SOURCE_DIR})
    try_compile(nixl_cxx ${PROJECT_BINARY_DIR}
                SOURCES ${top}/src/nixl/cxx/names.cpp ${top}/src/nixl/model/status.c
                COMPILE_DEFINITIONS -fPIC -D_GNU_SOURCE
                CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${top}/include;${top}/src;${top}/src/nixl/cxx/include"
                LINK_OPTIONS -shared CXX_STANDARD 20)
  endif()
  if(NOT nixl_cxx AND (TOW_COMPLETE OR TOW_TESTS))
    message(FATAL_ERROR "NIXL's C++ API needs a compiler of C++20, such as GCC 10 or later.")
  elseif(NOT nixl_cxx)
    list(APPEND features_left_out "libnixl: this build was made without a compiler of C++20")
  endif()
endif()
