# Tells whoever builds from source what the result lacks, and whether it can use RDMA.
set(notice "")
foreach(line ${features_left_out})
  string(APPEND notice "Towline leaves out ${line}.\n")
endforeach()

find_library(UCP_LIBRARY ucp)
get_filename_component(ucx_directory ${UCP_LIBRARY} DIRECTORY)
file(GLOB infiniband_module ${ucx_directory}/ucx/libuct_ib.so*)
set(cure "Install the wheel that `make dist` builds, which carries its own UCX")
if(NOT ucx)
  string(APPEND notice "This Towline CANNOT USE RDMA. ${cure}.\n")
elseif(ucx_minor LESS 13 OR NOT infiniband_module)
  string(APPEND notice "This Towline CANNOT USE RDMA with this system's UCX 1.${ucx_minor}: it needs "
         "1.13 or later, with the InfiniBand module. ${cure}, or keep NVIDIA's nixl installed beside "
         "the Python package, or name another UCX in TOW_UCX_LIB.\n")
endif()

if(notice)
  message(WARNING ${notice})
  # Unless they are given -v, pip and uv hide the output of a build that succeeds.
  if(SKBUILD)
    execute_process(COMMAND ${CMAKE_COMMAND} -E echo "\n${notice}" OUTPUT_FILE /dev/tty)
  endif()
endif()
