#!/bin/bash
# Installs the toolchains of the catalogue's twenty languages below /usr, where the image `host` finds them.
# Needs root on Debian, and micromamba for Kotlin. Takes about 2.5 GB.
set -euo pipefail

packages=(
  gcc g++ libc6-dev mono-mcs libmono-system-numerics4.0-cil golang-go ghc default-jdk-headless nodejs lua5.4 octave
  fp-compiler fp-units-rtl perl php-cli php-mbstring python3 r-base-core ruby rustc sqlite3 node-typescript
)
missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if ((${#missing[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 "${missing[@]}"
fi

# Debian 12 has Kotlin 1.3, which rejects today's programs: it lacks even readln().
if ! command -v kotlinc >/dev/null; then
  micromamba create -y -q -p /usr/local/lib/kotlin -c conda-forge --no-deps --always-copy kotlin=2
  ln -s /usr/local/lib/kotlin/bin/kotlinc /usr/local/bin/kotlinc
fi
