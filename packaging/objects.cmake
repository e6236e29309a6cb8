# The object stores, as features of dependencies.cmake.
set(object_needs CURL_HEADERS "the headers of libcurl" EXPAT_HEADERS "the headers of expat")
if(CURL_HEADERS AND EXPAT_HEADERS)
  add_subdirectory(packaging/aws)
  list(APPEND object_needs aws "the sources of aws-c-auth from PyPI")
endif()
if(TARGET aws-c-auth)
  # aws-c-auth calls back into Towline, so the linker has to be asked for those files too.
  set(aws $<LINK_ONLY:aws-c-auth>)
  target_link_options(tow_libraries INTERFACE -Wl,--gc-sections -Wl,--undefined=aws_ecc_key_pair_release)
  target_include_directories(tow_libraries SYSTEM INTERFACE
                             $<TARGET_PROPERTY:aws-c-auth,INTERFACE_INCLUDE_DIRECTORIES>)
endif()
tow_feature(s3 STAND_IN backends/s3/s3_absent.c
            SOURCES backends/s3/*.c backends/s3/aws/*.c engines/objects/*.c
            LINKS ${aws} NEEDS ${object_needs})
tow_feature(azure STAND_IN backends/azure/azure_absent.c SOURCES backends/azure/*.c
            LINKS ${jansson} NEEDS ${object_needs} jansson jansson)
