# Tests load it by its path. A program that linked with it would hand these entry points to the
# real libfabric too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(efa_double SHARED ${sources})
target_link_libraries(efa_double PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(efa_double PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
