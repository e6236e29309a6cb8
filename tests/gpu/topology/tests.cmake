tow_test_program(test_topology gpu/topology/topology.c)
tow_test(topology ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double>
         HWLOC_XMLFILE=${CMAKE_CURRENT_SOURCE_DIR}/samples/two_sockets.xml COMMAND test_topology)
