# usage, from the root of the source, after use_toolchain: source protobuf.sh BUILD_DIRECTORY
# Makes CMake use conda-forge's generator of protobuf-c. It gets a folder of its own, since the
# toolchain's libraries come without the packages that it needs to run.
protobuf_tools=$(realpath -m "$1")/protobuf-tools
bash scripts/conda_tools.sh "$protobuf_tools" bin/protoc-gen-c protobuf-c=1.5.2
CMAKE_ARGS+=" -DPROTOC_C=$protobuf_tools/bin/protoc-gen-c"
