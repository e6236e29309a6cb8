# The conformance suite over TLS and with the checksum. Sanitised builds have time for a part only.
set(key_file ${CMAKE_CURRENT_BINARY_DIR}/cluster.key)
file(WRITE ${key_file} "00112233445566778899aabbccddeeff\n")
if(TOW_SANITIZE)
  tow_test(conformance-tls ENV TOW_KEY_FILE=${key_file} COMMAND conformance tcp *cancel*)
else()
  tow_test(conformance-tls ENV TOW_KEY_FILE=${key_file} COMMAND conformance tcp)
  tow_test(conformance-checksum ENV TOW_TCP_CHECKSUM=on COMMAND conformance tcp)
endif()

# With the checksum, payload is copied here. See support/payload.c.
if(TOW_SANITIZE STREQUAL "thread")
  target_link_options(test_support PUBLIC -Wl,--wrap=tow_crc32c_moving)
endif()
