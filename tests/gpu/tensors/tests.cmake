tow_test_program(test_tensors gpu/tensors/tensors.c)
tow_test(tensors COMMAND test_tensors host)
tow_test(tensors-gpu ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> CUDA_DOUBLE_DELAY_US=20
         COMMAND test_tensors gpu)
