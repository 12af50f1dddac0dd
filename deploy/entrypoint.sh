#!/bin/sh
# Starts streamd in its image, where only the temporary folder need be writable.
set -eu

# numba passes over a cache that it cannot write to, so it gets a copy.
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/kernels/." "$NUMBA_CACHE_DIR"

# A container listens beyond loopback, which takes a token. Without one, make one that nobody can guess.
if [ -z "${STREAMD_TOKEN:-}" ]; then
  STREAMD_TOKEN=$(od -An -N24 -tx1 -w24 /dev/urandom | tr -d ' ')
  export STREAMD_TOKEN
  (umask 077 && echo "$STREAMD_TOKEN" >"${TMPDIR:-/tmp}/token")
fi

exec streamd "$@"
