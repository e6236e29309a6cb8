function(tow_find_header variable header)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "${header} is missing. On Debian, `bash scripts/need.sh build` installs all "
                        "that the build needs; elsewhere it lists that.")
  endif()
endfunction()

# Links a library into the engine. Its archive saves a run-time dependency, but only if it was
# compiled as position-independent code.
function(tow_depend name header)
  tow_find_header(${name}_HEADERS ${header})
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

add_subdirectory(packaging/aws)
target_link_libraries(tow_engine PUBLIC $<LINK_ONLY:aws-c-sdkutils>)
target_link_options(tow_engine INTERFACE -Wl,--gc-sections)
target_include_directories(tow_engine SYSTEM PRIVATE
                           $<TARGET_PROPERTY:aws-c-sdkutils,INTERFACE_INCLUDE_DIRECTORIES>)

# These are loaded at run time, so only their headers are needed.
tow_find_header(EXPAT_HEADERS expat.h)
tow_find_header(CURL_HEADERS curl/curl.h)
target_include_directories(tow_base SYSTEM PUBLIC ${CURL_HEADERS} ${EXPAT_HEADERS})
tow_find_header(UCX_HEADERS ucp/api/ucp.h)
target_include_directories(tow_engine SYSTEM PRIVATE ${UCX_HEADERS})
