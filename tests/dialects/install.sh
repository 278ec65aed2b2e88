#!/bin/bash
# Installs the published clients of Judge0 and Piston for `cargo test --test dialects`. Needs Python 3 and npm.
set -euo pipefail
clients=${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/clients

[ -x "$clients/bin/pip" ] || python3 -m venv "$clients"
"$clients/bin/pip" install -q judge0==0.0.8 aiopyston==1.2.1
[ -d "$clients/node_modules/piston-client" ] || npm install --silent --ignore-scripts --prefix "$clients" piston-client@1.0.2
