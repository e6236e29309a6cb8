# libcurl is loaded at run time, so only its headers are needed.
find_path(CURL_HEADERS curl/curl.h REQUIRED)
find_path(JANSSON_HEADERS jansson.h REQUIRED)

# The archive saves a run-time dependency, but only if it was compiled as position-independent code.
find_library(JANSSON_ARCHIVE libjansson.a)
if(JANSSON_ARCHIVE AND NOT DEFINED JANSSON_ARCHIVE_FAULT)
  execute_process(
    COMMAND ${CMAKE_C_COMPILER} -shared -o ${CMAKE_BINARY_DIR}/CMakeFiles/jansson_probe.so
            -Wl,--whole-archive ${JANSSON_ARCHIVE} -Wl,--no-whole-archive
    RESULT_VARIABLE fault OUTPUT_QUIET ERROR_QUIET)
  set(JANSSON_ARCHIVE_FAULT ${fault} CACHE INTERNAL "")
endif()
if(JANSSON_ARCHIVE AND JANSSON_ARCHIVE_FAULT EQUAL 0)
  set(JANSSON ${JANSSON_ARCHIVE})
else()
  find_library(JANSSON jansson REQUIRED)
endif()

target_include_directories(tow_engine SYSTEM PRIVATE ${CURL_HEADERS} ${JANSSON_HEADERS})
target_link_libraries(tow_engine PUBLIC ${JANSSON})
