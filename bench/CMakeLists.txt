add_executable(bench_engine engine.c)
target_link_libraries(bench_engine PRIVATE towline_static)
