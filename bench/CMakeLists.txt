add_executable(bench_engine engine.c)
target_link_libraries(bench_engine PRIVATE towline_static)

# With no run path, LD_LIBRARY_PATH says whose library it measures. The archive gives it the pools
# of `tow bench`, and is hidden so that the library does not call into it.
add_executable(bench_nixl_api nixl_api.c nixl_calls.c gpu_pool.c
               ${PROJECT_SOURCE_DIR}/src/cli/pool.c ${PROJECT_SOURCE_DIR}/src/cli/pool_file.c)
target_link_libraries(bench_nixl_api PRIVATE nixl_capi towline_static cuda12_headers)
target_link_options(bench_nixl_api PRIVATE -Wl,--exclude-libs,libtowline_static.a)
set_target_properties(bench_nixl_api PROPERTIES SKIP_BUILD_RPATH ON)

add_executable(bench_gpu_copy gpu_copy.c gpu_pool.c ${PROJECT_SOURCE_DIR}/src/cli/pool.c)
target_link_libraries(bench_gpu_copy PRIVATE towline_static cuda12_headers)

add_executable(bench_cache cache.c)
target_link_libraries(bench_cache PRIVATE towline_static)

add_executable(bench_tls tls.c)
target_link_libraries(bench_tls PRIVATE towline_static)

add_executable(bench_fabric fabric.c ${PROJECT_SOURCE_DIR}/src/cli/pool.c)
target_link_libraries(bench_fabric PRIVATE towline_static)

add_executable(bench_limits limits.c ${PROJECT_SOURCE_DIR}/src/cli/pool.c)
target_link_libraries(bench_limits PRIVATE towline_static)

add_executable(bench_two_cores two_cores.c ${PROJECT_SOURCE_DIR}/src/cli/pool.c)
target_link_libraries(bench_two_cores PRIVATE towline_static)

add_executable(bench_exporter exporter.c)
target_link_libraries(bench_exporter PRIVATE towline_static)

add_executable(bench_links links.c)
target_link_libraries(bench_links PRIVATE test_support)
