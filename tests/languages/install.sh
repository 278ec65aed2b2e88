#!/bin/bash
# Installs the toolchains of the catalogue's twenty languages below /usr, where the image `host` finds them.
# Needs root on Debian 12, and micromamba for Kotlin. deploy/languages/Dockerfile runs it too.
set -euo pipefail

packages=(
  gcc g++ libc6-dev mono-mcs libmono-system-numerics4.0-cil golang-go ghc default-jdk-headless nodejs lua5.4 octave
  fp-compiler fp-units-rtl perl php-cli php-mbstring python3 r-base-core ruby rustc sqlite3
)
command -v npm >/dev/null || packages+=(npm)
missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if ((${#missing[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 "${missing[@]}"
fi

# A TypeScript program needs the types of Node.js to read its input.
if [ ! -d /usr/local/lib/node_modules/@types/node ]; then
  npm install --global --silent --prefix /usr/local typescript@5 @types/node@20
fi

# Debian 12 has Kotlin 1.3, which rejects today's programs: it lacks even readln().
if ! command -v kotlinc >/dev/null; then
  prefix=/usr/local/lib/kotlin
  micromamba create -y -q -p $prefix -c conda-forge --no-deps --always-copy kotlin=2
  ln -s $prefix/libexec/kotlin/bin/kotlinc /usr/local/bin/kotlinc
  # The catalogue reads the version from this file, which the package leaves out.
  basename $prefix/conda-meta/kotlin-*.json | cut -d- -f2 >$prefix/libexec/kotlin/build.txt
fi
