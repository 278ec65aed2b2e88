#!/bin/bash
# Installs the toolchains of all twenty languages, and tests each. Needs what install.sh needs.
set -euo pipefail
cd "$(dirname "$0")/../.."
tests/languages/install.sh
exec cargo test --test languages -- --include-ignored "$@"
