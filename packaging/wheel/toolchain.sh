# usage, from the root of the source: source packaging/wheel/toolchain.sh BUILD_DIRECTORY
# Sets up the wheel's compiler, Python and libraries, as scripts/toolchain.sh describes. It also
# sets `bundled` to the packages whose files go into the wheel, and `pip` to that Python's pip.
source scripts/toolchain.sh

# The UCX for CUDA 12 also works with the drivers of later versions.
# libcurl, expat, hwloc and libfabric give only their headers.
bundled=(ucx=1.22.0 openssl=3.5.9 liburing=2.14 jansson=2.15.0 tomlplusplus=3.3.0 xxhash=0.8.3
    protobuf-c=1.5.2)
use_toolchain "$1" 14.4 wheel "${bundled[@]}" cuda-version=12 libcurl=8.23.0 expat=2.8.5 \
    'libhwloc=2.15.0=default*' libfabric=1.22.0
source packaging/wheel/protobuf.sh "$1"
export PATH=$tools/bin:$PATH
pip=(python -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install --root-user-action ignore -r packaging/wheel/requirements.txt
