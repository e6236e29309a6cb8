#!/usr/bin/env bash
# usage: azurite.sh PREFIX
# Installs Azurite, Microsoft's emulator of Azure Storage, with a Node.js of its own. AZURITE may name
# another version.
set -euo pipefail
version=${AZURITE:-3.37.0}
bash "$(dirname "$0")/conda_tools.sh" "$1" bin/node nodejs=22
[ "$(cat "$1/azurite" 2>/dev/null)" != "$version" ] || exit 0

echo "Installing into $1, from npm: azurite@$version"
PATH=$1/bin:$PATH npm install --global --prefix "$1" --silent --ignore-scripts --no-audit --no-fund \
    "azurite@$version"
echo "$version" >"$1/azurite"
