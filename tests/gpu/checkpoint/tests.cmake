# tests/engine/checkpoint.c, with our tensors on the double.
tow_test(checkpoint-gpu ENV TOW_CUDA_LIB=$<TARGET_FILE:cuda13_double> COMMAND test_checkpoint gpu)
