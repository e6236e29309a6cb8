# AWS's signer, credentials providers, endpoint rules, parser of its files, and encoders. They are
# built from source and linked in, so they share nothing with another copy in the process.
set(sources ${CMAKE_BINARY_DIR}/aws-sources)
if(DEFINED ENV{TOW_AWS_SOURCES})
  set(sources $ENV{TOW_AWS_SOURCES})
endif()
set(TOW_AWS_SOURCES ${sources} CACHE PATH "Holds, or is to hold, the sources of AWS's libraries")

set(script ${PROJECT_SOURCE_DIR}/scripts/aws_sources.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
execute_process(COMMAND bash ${script} ${TOW_AWS_SOURCES} RESULT_VARIABLE failed)
if(failed)
  message(WARNING "pip could not fetch AWS's sources. To build offline, run scripts/aws_sources.sh "
                  "elsewhere, and name the directory that it fills in TOW_AWS_SOURCES.")
  return()
endif()

# Towline's warnings and sanitisers are for its own code.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" COMPILE_DEFINITIONS "" LINK_OPTIONS "")
# Towline never aborts; see src/backends/s3/aws/guard.h. The linker drops all that is not used.
add_compile_definitions(abort=tow_aws_escape)
add_compile_options(-ffunction-sections -fdata-sections)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
set(BUILD_SHARED_LIBS OFF)
set(BUILD_TESTING OFF)
set(IN_SOURCE_BUILD ON)
set(USE_CPU_EXTENSIONS OFF)
list(APPEND CMAKE_MODULE_PATH ${TOW_AWS_SOURCES}/aws-c-common/cmake)
foreach(name aws-c-common aws-c-sdkutils)
  add_subdirectory(${TOW_AWS_SOURCES}/${name} ${name} EXCLUDE_FROM_ALL)
endforeach()

# aws-c-auth without AWS's network stack, for which src/backends/s3/aws/bridge.c stands in.
set(auth aws_imds_client aws_signing credentials credentials_provider_ecs credentials_provider_imds
    credentials_provider_static credentials_provider_sts credentials_provider_sts_web_identity
    credentials_utils key_derivation signable signable_http_request signing signing_config signing_result
    sigv4_http_request)
list(TRANSFORM auth REPLACE "(.+)" "aws-c-auth/source/\\1.c")
file(GLOB rules RELATIVE ${TOW_AWS_SOURCES} ${TOW_AWS_SOURCES}/aws-c-s3/source/s3_endpoint_resolver/*.c)
set(files ${auth} ${rules} aws-c-http/source/http.c aws-c-http/source/request_response.c
    aws-c-http/source/strutil.c aws-c-io/source/stream.c)
list(TRANSFORM files PREPEND ${TOW_AWS_SOURCES}/)
add_library(aws-c-auth STATIC EXCLUDE_FROM_ALL ${files})
target_link_libraries(aws-c-auth PUBLIC aws-c-sdkutils)
target_compile_definitions(aws-c-auth PRIVATE BYO_CRYPTO INTEL_NO_ITTNOTIFY_API)
target_compile_options(aws-c-auth PRIVATE -O1 -w)
foreach(name aws_credentials_provider_construct_endpoint aws_credentials_provider_resolve_region_from_env
             g_aws_credentials_provider_http_function_table)
  set_property(SOURCE ${TOW_AWS_SOURCES}/aws-c-auth/source/credentials_utils.c APPEND
               PROPERTY COMPILE_DEFINITIONS ${name}=unused_${name})
endforeach()

foreach(name aws-c-auth aws-c-cal aws-c-common aws-c-compression aws-c-http aws-c-io aws-c-s3 aws-c-sdkutils)
  target_include_directories(aws-c-auth PUBLIC ${TOW_AWS_SOURCES}/${name}/include)
  if(SKBUILD)
    set(notices ${SKBUILD_METADATA_DIR}/licenses/${name})
  else()
    set(notices ${CMAKE_INSTALL_DOCDIR}/${name})
  endif()
  file(GLOB texts ${TOW_AWS_SOURCES}/${name}/NOTICE ${TOW_AWS_SOURCES}/${name}/*LICENSE*)
  install(FILES ${texts} DESTINATION ${notices})
endforeach()
