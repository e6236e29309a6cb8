find_library(CMOCKA cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC towline_static ${CMOCKA})
set(TOW_S3_TOOLS ${CMAKE_BINARY_DIR}/s3-tools CACHE PATH "Where `make s3-tools` put MinIO")
set(TOW_AZURE_TOOLS ${CMAKE_BINARY_DIR}/azure-tools CACHE PATH "Where `make azure-tools` put Azurite")
set_property(SOURCE support/s3_server.c PROPERTY COMPILE_DEFINITIONS
             S3_TOOLS="${TOW_S3_TOOLS}" AZURE_TOOLS="${TOW_AZURE_TOOLS}")
set(TOW_TORCH_TOOLS ${CMAKE_BINARY_DIR}/torch-tools CACHE PATH "Where `make torch-tools` put torch")
set_property(SOURCE support/torch_store.c PROPERTY COMPILE_DEFINITIONS
             TORCH_PYTHON="${TOW_TORCH_TOOLS}/bin/python"
             TORCH_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/support/torch_store.py")

if(TOW_SANITIZE STREQUAL "thread")
  target_link_options(test_support PUBLIC -Wl,--undefined=payload_is_unordered)
  foreach(function tow_copy tow_copy_strided tow_copy_checked tow_socket_send tow_socket_receive
                   process_vm_readv preadv pwritev)
    target_link_options(test_support PUBLIC -Wl,--wrap=${function})
  endforeach()
endif()

function(tow_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
endfunction()

# Sanitisers take two to four times as long, so they leave out these runs of the conformance suite.
# Their code and threads are those of a run that is kept, and the plain build has them all.
string(CONCAT near_duplicates "self:.*|map:gpu|ring:.*|tcp:gpu:host|auto:.*|file-direct:gpu|loop|"
              "file-threads|example|ucx-system|ucx-rma-system|map-one-thread|.*-two-hosts-.*|file:gpu|s3:gpu|ring|"
              "cuda_ipc:virtual:virtual|s3-garage|azure")
# The same for ThreadSanitizer alone: other tests have the threads of these.
set(same_threads "conformance-(s3|self|file-direct-threads)|etcd_fleet|listener|azure")

# These spend most of their time waiting. Each takes one of ctest's places, and any other test three,
# so that they run beside the others.
string(CONCAT waiters "takeover|outage|link|addresses|failover|striping|ucx_hosts|faults-links|"
              "fabric-nics|etcd|etcd_answers|etcd_faults|s3_faults|s3_patience|s3_stalls|credentials|tcpstore_faults|sharing-beacon|farewell|exit")

# Up to GCC 13, LeakSanitizer can misread the thread-local storage of a library that was loaded at
# run time, and crash as the process exits.
set(sanitiser_options ASAN_OPTIONS=intercept_tls_get_addr=0)

# tow_test(name [ENV variable=value...] COMMAND command...). Status 77 means skipped.
function(tow_test name)
  if(TOW_SANITIZE AND name MATCHES "^conformance-(${near_duplicates})$")
    return()
  endif()
  if(TOW_SANITIZE STREQUAL "thread" AND name MATCHES "^(${same_threads})$")
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "ENV;COMMAND")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT 400 ENVIRONMENT "TOW_BIND=127.0.0.1;UCX_NET_DEVICES=lo;AWS_EC2_METADATA_DISABLED=true;${sanitiser_options};${test_ENV}")
  if(NOT name MATCHES "^(${waiters})$")
    set_tests_properties(${name} PROPERTIES PROCESSORS 3)
  endif()
  if(NOT DEFINED ENV{CI})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

add_subdirectory(gpu)
target_link_libraries(test_support PRIVATE cuda12_headers)

file(GLOB standalone CONFIGURE_DEPENDS unit/*.c engine/*.c)
foreach(source ${standalone})
  get_filename_component(name ${source} NAME_WE)
  tow_test_program(test_${name} ${source})
  tow_test(${name} COMMAND test_${name})
endforeach()

file(GLOB conformance_sources CONFIGURE_DEPENDS conformance/*.c)
add_library(conformance_cases OBJECT ${conformance_sources})
target_link_libraries(conformance_cases PRIVATE test_support)
tow_test_program(conformance $<TARGET_OBJECTS:conformance_cases>)
add_subdirectory(backends)
foreach(route self map ring cma tcp auto)
  tow_test(conformance-${route} COMMAND conformance ${route})
endforeach()
set(TOW_UCX_TOOLS ${CMAKE_BINARY_DIR}/ucx-tools CACHE PATH "Where `make ucx-tools` put UCX")
set(current_ucx TOW_UCX_LIB=${TOW_UCX_TOOLS})
if(TOW_SANITIZE)
  # Its probe for cma reads over its own iovec, which the sanitisers then follow.
  list(APPEND current_ucx UCX_TLS=^cma)
endif()
tow_test(conformance-ucx-system COMMAND conformance ucx)
tow_test(conformance-ucx-current ENV ${current_ucx} TOW_UCX_WORKERS=2 COMMAND conformance ucx)
# ThreadSanitizer sees no order between a target's own accesses and the puts that UCX carries out.
if(NOT TOW_SANITIZE STREQUAL "thread")
  tow_test(conformance-ucx-rma-system COMMAND conformance ucx-rma)
  tow_test(conformance-ucx-rma-current ENV ${current_ucx} COMMAND conformance ucx-rma)
endif()
tow_test(conformance-ring-wide ENV TOW_THREADS=6 COMMAND conformance ring)
tow_test(conformance-map-one-thread ENV TOW_THREADS=1 COMMAND conformance map)
foreach(engine uring threads)
  foreach(store file file-direct)
    tow_test(conformance-${store}-${engine} ENV TOW_FILE_ENGINE=${engine} COMMAND conformance ${store})
  endforeach()
endforeach()
tow_test(conformance-loop COMMAND conformance loop)
tow_test(conformance-s3 COMMAND conformance s3)
tow_test(conformance-s3-garage COMMAND conformance s3-garage)
tow_test(conformance-azure COMMAND conformance azure)

# On the doubles. Their two versions take turns, and one run has no batch copy.
file(STRINGS gpu/pairings.txt pairings REGEX "^[a-z]")
set(major 12)
foreach(pairing ${pairings})
  math(EXPR major "25 - ${major}")
  tow_test(conformance-${pairing} ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda${major}_double>
           TOW_CUFILE_LIB=$<TARGET_FILE:cufile${major}_double> CUFILE_DOUBLE_FATAL=1
           COMMAND conformance ${pairing})
endforeach()
tow_test(conformance-no-batch ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda12_double> CUDA_DOUBLE_NO_BATCH=1
         COMMAND conformance ring:gpu:gpu random_*)
tow_test_program(test_stalls stalls/stalls.c stalls/disk.c)
tow_test(stalls ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> COMMAND test_stalls)
tow_test_program(test_gpu gpu/engine.c)
tow_test(gpu ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> COMMAND test_gpu)
tow_test(gpu-no-ipc ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> CUDA_DOUBLE_NO_IPC=1 COMMAND test_gpu)

add_subdirectory(fabric)

set(two_hosts bash ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh)
file(GLOB gpu_topics CONFIGURE_DEPENDS gpu/*/tests.cmake)
foreach(topic ${gpu_topics})
  include(${topic})
endforeach()
tow_test(conformance-tcp-three-links ENV TOWLINE_TEST_LINKS=3 COMMAND ${two_hosts} 4 $<TARGET_FILE:conformance> tcp)
tow_test(conformance-tcp-two-hosts-ipv4 COMMAND ${two_hosts} 4 $<TARGET_FILE:conformance> tcp)
tow_test(conformance-auto-two-hosts-ipv6 COMMAND ${two_hosts} 6 $<TARGET_FILE:conformance> auto)

file(GLOB between_hosts CONFIGURE_DEPENDS partition/*.c)
foreach(source ${between_hosts})
  get_filename_component(name ${source} NAME_WE)
  tow_test_program(test_${name} ${source})
  tow_test(${name} ENV ${current_ucx} COMMAND ${two_hosts} 4 $<TARGET_FILE:test_${name}>)
endforeach()
# Under load, UCX's TCP transport can crash as a link is lost; see docs/ucx-limits.md.
set_tests_properties(ucx_links PROPERTIES RUN_SERIAL ON)
target_compile_definitions(test_striping PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")
tow_test_program(test_rdma_links rdma/links.c)
tow_test_program(test_numa rdma/numa.c)
target_link_libraries(test_strangers PRIVATE nixl_model towline_static)

tow_test(example COMMAND two_processes)

foreach(name capi capi_v05)
  tow_test_program(test_${name} nixl/${name}.c)
  target_link_libraries(test_${name} PRIVATE nixl_capi)
  # The library is to call libtowline, and not the test's own copy of the engine.
  target_link_options(test_${name} PRIVATE -Wl,--exclude-libs,libtowline_static.a)
  tow_test(${name} COMMAND test_${name})
endforeach()

tow_test_program(test_mooncake mooncake/threads.c)
target_link_libraries(test_mooncake PRIVATE mooncake_engine towline_static)
tow_test(mooncake COMMAND test_mooncake)

if(nixl_cxx)
  add_subdirectory(nixl/cxx)
endif()

add_executable(rust_partner rust/partner.c)
target_link_libraries(rust_partner PRIVATE towline)

include(key.cmake)

# ThreadSanitizer wraps some of the same calls.
if(NOT TOW_SANITIZE STREQUAL "thread")
  add_subdirectory(faults)
endif()

if(NOT TOW_SANITIZE)
  add_subdirectory(cost)
  file(GLOB soak_sources CONFIGURE_DEPENDS soak/*.c)
  tow_test_program(test_soak ${soak_sources})
endif()
tow_test_program(test_flapping soak/links/flapping.c)
