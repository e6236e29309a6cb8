# Engines with further backends. Each gets them as a user would add one: their sources, and a line in
# a copy of the list. Its table of backends then takes the place of the archive's.
set(list ${PROJECT_SOURCE_DIR}/src/backends/list.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
file(READ ${list} usual)

function(tow_with_backends program lines)
  tow_test_program(${program} ${PROJECT_SOURCE_DIR}/src/backends/backends.c
                   ${PROJECT_SOURCE_DIR}/examples/backend/example.c ${ARGN})
  file(CONFIGURE OUTPUT ${program}.include/backends/list.h CONTENT "${usual}${lines}\n")
  target_include_directories(${program} BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${program}.include)
endfunction()

tow_with_backends(conformance_example "BACKEND(example)" $<TARGET_OBJECTS:conformance_cases>)
tow_test(conformance-example ENV TOW_EXAMPLE_LANES=2 COMMAND conformance_example example=tcp)

tow_with_backends(test_backends "BACKEND(example) BACKEND(vault)" added.c)
tow_test(backends COMMAND test_backends)
