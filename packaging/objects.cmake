# The object stores, as features of dependencies.cmake.
set(s3_needs CURL_HEADERS "the headers of libcurl" EXPAT_HEADERS "the headers of expat")
if(CURL_HEADERS AND EXPAT_HEADERS)
  add_subdirectory(packaging/aws)
  list(APPEND s3_needs aws "the sources of aws-c-sdkutils from PyPI")
endif()
if(TARGET aws-c-sdkutils)
  set(aws $<LINK_ONLY:aws-c-sdkutils>)
  target_link_options(tow_libraries INTERFACE -Wl,--gc-sections)
  target_include_directories(tow_libraries SYSTEM INTERFACE
                             $<TARGET_PROPERTY:aws-c-sdkutils,INTERFACE_INCLUDE_DIRECTORIES>)
endif()
tow_feature(s3 STAND_IN backends/s3/s3_absent.c SOURCES backends/s3/*.c engines/objects/*.c
            LINKS ${aws} NEEDS ${s3_needs})
