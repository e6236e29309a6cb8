# usage: source toolchain.sh; use_toolchain BUILD_DIRECTORY GCC_VERSION NAME LIBRARY...
# Installs from conda-forge a GCC with the headers and libraries of glibc 2.28 and Linux 4.18, a
# Python 3.10 and the libraries. Sets `tools` and `libraries` to where they are, and exports what
# makes CMake build with those alone.

use_toolchain() {
    local scripts build gcc=$2 name=$3 machine platform
    scripts=$(dirname "${BASH_SOURCE[0]}") build=$(realpath -m "$1") machine=$(uname -m)
    platform=linux-${machine/x86_/}
    shift 3
    tools=$build/gcc-$gcc libraries=$build/$name-libraries
    bash "$scripts/conda_tools.sh" "$tools" bin/python "gxx_impl_$platform=$gcc" \
        "sysroot_$platform=2.28" python=3.10 pip patchelf=0.19.2
    # This file would add Python's own libraries, OpenSSL among them, to every search.
    rm -f "$tools"/lib/gcc/*/*/specs
    # Libraries look for settings and modules under the prefix that they are given. That must be one
    # which only root can create, wherever they end up.
    bash "$scripts/conda_tools.sh" "$libraries" include/openssl --relocate-prefix /usr/lib/towline \
        --no-deps "$@"
    export CC=$tools/bin/$machine-conda-linux-gnu-gcc CXX=$tools/bin/$machine-conda-linux-gnu-g++
    export STRIP=$tools/bin/$machine-conda-linux-gnu-strip CMAKE_PREFIX_PATH=$libraries
    export CMAKE_ARGS="-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF -DOPENSSL_ROOT_DIR=$libraries"
}
