tow_test_program(test_stalls gpu/stalls/stalls.c gpu/stalls/disk.c)
tow_test(stalls ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> COMMAND test_stalls)
