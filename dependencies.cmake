# Links a library into the engine. Its archive saves a run-time dependency, but only if it was
# compiled as position-independent code.
function(tow_depend name header)
  find_path(${name}_HEADERS ${header} REQUIRED)
  find_library(${name}_ARCHIVE lib${name}.a)
  if(${name}_ARCHIVE AND NOT DEFINED ${name}_ARCHIVE_FAULT)
    execute_process(
      COMMAND ${CMAKE_C_COMPILER} -shared -o ${CMAKE_BINARY_DIR}/CMakeFiles/${name}_probe.so
              -Wl,--whole-archive ${${name}_ARCHIVE} -Wl,--no-whole-archive
      RESULT_VARIABLE fault OUTPUT_QUIET ERROR_QUIET)
    set(${name}_ARCHIVE_FAULT ${fault} CACHE INTERNAL "")
  endif()
  if(${name}_ARCHIVE AND ${name}_ARCHIVE_FAULT EQUAL 0)
    target_link_libraries(tow_engine PUBLIC ${${name}_ARCHIVE})
  else()
    find_library(${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(tow_engine PUBLIC ${${name}_LIBRARY})
  endif()
  target_include_directories(tow_engine SYSTEM PRIVATE ${${name}_HEADERS})
endfunction()

tow_depend(jansson jansson.h)
tow_depend(uring liburing.h)

# These are loaded at run time, so only their headers are needed.
find_path(EXPAT_HEADERS expat.h REQUIRED)
find_path(CURL_HEADERS curl/curl.h REQUIRED)
target_include_directories(tow_base SYSTEM PUBLIC ${CURL_HEADERS} ${EXPAT_HEADERS})
find_path(UCX_HEADERS ucp/api/ucp.h REQUIRED)
target_include_directories(tow_engine SYSTEM PRIVATE ${UCX_HEADERS})
