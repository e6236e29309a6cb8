add_subdirectory(efa)

set(TOW_FABRIC_TOOLS ${CMAKE_BINARY_DIR}/fabric-tools CACHE PATH "Where `make fabric-tools` put libfabric")
set(current ${TOW_FABRIC_TOOLS}/lib/libfabric.so.1)
set(leaks LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.txt)
set(on_tcp FI_PROVIDER=tcp TOW_FABRIC_LIB=${current} ${leaks})
# Without FI_TCP_MAX_RX_SIZE, each endpoint of the double clears 16 MB that it never uses. On a busy
# machine that takes longer than the short timeouts of some tests.
set(on_efa EFA_DOUBLE_LIB=${current} FI_TCP_MAX_RX_SIZE=128
           TOW_FABRIC_LIB=$<TARGET_FILE:efa_double> TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double>
           CUDA_DOUBLE_FATAL=1)

# The made-up host of gpu/topology/topology.c, with the double's names for its NICs.
file(READ ../samples/two_sockets.xml host)
string(REPLACE mlx5_ efa_ host "${host}")
file(CONFIGURE OUTPUT host.xml CONTENT "${host}")

tow_test_program(test_fabric_cuts cuts.c)
tow_test_program(test_fabric_nics nics.c)
set(on_made_up_host ${on_efa} HWLOC_XMLFILE=${CMAKE_CURRENT_BINARY_DIR}/host.xml)
# The double is slow under ThreadSanitizer, so only the cases of reordering and failover run. For
# the other tests, it sees no order between a target's own accesses and libfabric's puts.
if(TOW_SANITIZE STREQUAL "thread")
  tow_test(fabric-nics ENV ${on_made_up_host} COMMAND test_fabric_nics "*_and_*")
  return()
endif()
tow_test(fabric-nics ENV ${on_made_up_host} COMMAND test_fabric_nics)
tow_test(conformance-fabric-efa ENV ${on_efa} EFA_DOUBLE_NICS=3 COMMAND conformance fabric-efa)
tow_test(fabric-cuts-tcp ENV ${on_tcp} COMMAND test_fabric_cuts)
if(NOT TOW_SANITIZE)
  tow_test(conformance-fabric-tcp ENV ${on_tcp} COMMAND conformance fabric)
  tow_test(conformance-fabric-efa:gpu:virtual ENV ${on_efa}
           COMMAND conformance fabric-efa:gpu:virtual "[mpr][a135]*")
  tow_test(fabric-cuts-efa ENV ${on_efa} COMMAND test_fabric_cuts)
  # The system's libfabric is the oldest that Towline takes, and has tcp only under ofi_rxm.
  tow_test(conformance-fabric-system ENV FI_PROVIDER=tcp COMMAND conformance fabric "p[16]*")
endif()
