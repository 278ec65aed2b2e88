#!/bin/bash
# Prints the directory of the gVisor that the tests use: runsc from Debian 12's backports, since the release's
# own breaks terminals and `stat`. The first call downloads it to ${XDG_CACHE_HOME:-~/.cache}/tidepool, and
# leaves apt's sources alone.
set -euo pipefail
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tidepool/gvisor

download() {
  mkdir -p "$cache/lists/partial"
  cd "$cache"
  local mirror apt
  # shellcheck disable=SC2016  # apt expands it
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download runsc/bookworm-backports
  dpkg-deb --extract runsc_*.deb .
}

[ -x "$cache/usr/bin/runsc" ] || download >&2
echo "$cache/usr/bin"
