# AWS's parser of its config and credentials files, and its encoders for URLs and hex. They are
# built from source and linked in, so they share nothing with another copy in the process.
set(sources ${CMAKE_BINARY_DIR}/aws-sources)
if(DEFINED ENV{TOW_AWS_SOURCES})
  set(sources $ENV{TOW_AWS_SOURCES})
endif()
set(TOW_AWS_SOURCES ${sources} CACHE PATH "Holds, or is to hold, aws-c-sdkutils and aws-c-common")

set(script ${PROJECT_SOURCE_DIR}/scripts/aws_sources.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
execute_process(COMMAND bash ${script} ${TOW_AWS_SOURCES} RESULT_VARIABLE failed)
if(failed)
  message(WARNING "pip could not fetch AWS's sources. To build offline, put aws-c-sdkutils and "
                  "aws-c-common in one directory, and name that in TOW_AWS_SOURCES.")
  return()
endif()

# Towline's warnings and sanitisers are for its own code.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" COMPILE_DEFINITIONS "" LINK_OPTIONS "")
# Towline never aborts; see src/backends/s3/aws_parser.h. The linker drops all that is not used.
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
  if(SKBUILD)
    set(notices ${SKBUILD_METADATA_DIR}/licenses/${name})
  else()
    set(notices ${CMAKE_INSTALL_DOCDIR}/${name})
  endif()
  file(GLOB texts ${TOW_AWS_SOURCES}/${name}/NOTICE ${TOW_AWS_SOURCES}/${name}/*LICENSE*)
  install(FILES ${texts} DESTINATION ${notices})
endforeach()
