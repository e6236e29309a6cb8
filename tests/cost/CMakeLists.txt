# The engine once more, calling a hook in each basic block. Its objects take the place of the
# archive's.
add_library(counted_engine OBJECT ${base_sources} ${engine_sources})
target_compile_options(counted_engine PRIVATE -O0 -g0 -fsanitize-coverage=trace-pc)
target_compile_definitions(counted_engine PRIVATE $<TARGET_PROPERTY:tow_base,COMPILE_DEFINITIONS>
                           $<TARGET_PROPERTY:tow_engine,COMPILE_DEFINITIONS>)
target_include_directories(counted_engine PRIVATE $<TARGET_PROPERTY:tow_engine,INCLUDE_DIRECTORIES>)
set_target_properties(counted_engine PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

tow_test_program(test_cost counted.c $<TARGET_OBJECTS:counted_engine>)
tow_test(cost ENV ${current_ucx} COMMAND test_cost)
