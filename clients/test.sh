#!/bin/bash
# Builds each client as a package, installs it outside the checkout, lints it, and tests it against a real server.
#   clients/test.sh [python | typescript]     By default both, side by side.
# Needs `cargo build` (or TIDEPOOL_TEST_BINARY), Python 3.11 with venv, Node.js 20 with npm, and openssl.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/python-client
TIDEPOOL_TEST_BINARY=$(realpath -e "${TIDEPOOL_TEST_BINARY:-${CARGO_TARGET_DIR:-$root/target}/debug/tidepool}")
export TIDEPOOL_TEST_BINARY
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Writes the manual's code blocks of one language into files, in their order.
examples() { # examples LANGUAGE FILE...
  local language=$1 index=0 file
  shift
  for file; do
    awk -v fence="\`\`\`$language" -v wanted=$((++index)) \
      '/^```/ { inside = $0 == fence && ++count == wanted; next } inside' "$root/docs/clients.md" >"$file"
  done
  if [ "$(grep -cx "\`\`\`$language" "$root/docs/clients.md")" != $# ]; then
    echo "docs/clients.md must have $# $language blocks, so that each is tested" >&2
    return 1
  fi
}

# Keeps the tools, and those that the package is built with, from one run to the next.
python_tools() {
  local wanted
  wanted=$(cat "$1/requirements-test.txt" && python3 -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' <"$1/pyproject.toml")
  [ "$(cat "$cache/wanted" 2>/dev/null)" != "$wanted" ] || return 0
  python3 -m venv --clear "$cache"
  "$cache/bin/pip" install -q --no-compile --requirement /dev/stdin <<<"$wanted"
  echo "$wanted" >"$cache/wanted"
}

test_python() {
  local source=$root/clients/python
  python_tools "$source"
  PATH=$cache/bin:$PATH
  cd "$work/python"
  pip install -q --no-build-isolation --no-deps --target installed "$source"
  export PYTHONPATH=$PWD/installed TIDEPOOL_TEST_EXAMPLES=$PWD/examples
  pip check
  cp -r "$source/tests" .
  mkdir examples
  examples python examples/{start,asynchronous,webhook}_example.py
  examples text examples/output.txt

  ruff check --no-cache "$source"
  ruff format --no-cache --check "$source"
  mypy --config-file "$source/pyproject.toml" --cache-dir "$cache/mypy" "$source/src" tests examples
  # The time limit turns a hang into a failure.
  timeout 600 pytest -q -p no:cacheprovider --basetemp tmp tests
}

test_typescript() {
  local source=$root/clients/typescript
  cd "$work/typescript"
  npm --prefix "$source" ci --silent --prefer-offline
  npm --prefix "$source" run -s lint
  rm -f "$source"/tidepool-client-*.tgz
  npm --prefix "$source" run -s package
  echo '{"type": "module"}' >package.json
  npm install --silent --prefer-offline --ignore-scripts --no-audit "$source"/tidepool-client-*.tgz
  cp -r "$source/test" src
  # The first example is run as the manual says, with no compiler. Its copy is only there to have its types checked.
  examples js start.mjs
  cp start.mjs src/start_example.ts
  examples ts src/webhook_example.ts
  examples text src/output.txt

  cp "$source/tsconfig.json" .
  "$source/node_modules/.bin/tsc" --typeRoots "$source/node_modules/@types"
  timeout 600 node --test --test-reporter=spec dist/client.test.js
}

clients=("$@")
(($#)) || clients=(python typescript)
declare -A jobs
mkdir "$work/python" "$work/typescript"
for client in "${clients[@]}"; do
  case $client in
    python) test_python >"$work/python.log" 2>&1 & ;;
    typescript) test_typescript >"$work/typescript.log" 2>&1 & ;;
    *) echo "usage: $0 [python | typescript]" >&2 && wait && exit 2 ;;
  esac
  jobs[$client]=$!
done
failed=0
for client in "${clients[@]}"; do
  if wait "${jobs[$client]}"; then result=passed; else result=FAILED failed=1; fi
  cat "$work/$client.log"
  echo "== the $client client $result (at $SECONDS s)"
done
exit $failed
