#!/bin/bash
# Builds the agent of a released commit, unless it is in the cache, and prints its path.
#   agent.sh COMMIT
set -euo pipefail
commit=${1:?usage: agent.sh COMMIT}
cd "$(dirname "$(realpath "$0")")/../.."
agent=${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/agent-$commit

if [ ! -x "$agent" ]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "this checkout lacks the released commit $commit; get the history with: git fetch --unshallow" >&2
    exit 1
  fi
  mkdir -p "$(dirname "$agent")"
  work=$(mktemp -d "$agent.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  git archive "$commit" | tar -x -C "$work"
  target=$(rustc --print host-tuple)
  # It is static, as in a release, and not optimised, which takes a fraction of the time.
  (cd "$work" && CARGO_TARGET_DIR=target CARGO_BUILD_BUILD_DIR=target CARGO_ENCODED_RUSTFLAGS=-Ctarget-feature=+crt-static \
    cargo build --quiet --locked --bin tidepool-agent --no-default-features --features agent --target "$target")
  mv "$work/target/$target/debug/tidepool-agent" "$agent"
fi
echo "$agent"
