#!/usr/bin/env bash
# usage: promtool.sh DIRECTORY
# Takes promtool out of Debian's prometheus package, since installing that would start a server.
set -euo pipefail
mkdir -p "$1" && cd "$1"
[ ! -x promtool ] || exit 0
if command -v promtool >/dev/null; then
    ln -sf "$(command -v promtool)" promtool
    exit 0
fi
echo "Unpacking promtool into $1, from Debian's prometheus"
mkdir -p apt/partial
apt=(apt-get -qq -o "Dir::Cache=$PWD/apt" -o "Dir::State::lists=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download prometheus
dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=3 ./usr/bin/promtool
rm -r apt prometheus_*.deb
