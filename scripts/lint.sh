#!/usr/bin/env bash
# The checks that need no server. `./dev lint` runs this from the repository's root.
set -euo pipefail

cargo fmt --all --check
git ls-files -z --cached --others --exclude-standard dev .ci/run '*.sh' | xargs -0 "$SHELLCHECK" --external-sources
cargo clippy --workspace --all-targets -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps

# A service that only enqueues must not have to build librdkafka.
enqueue_only=(--package unstale-producer --no-default-features --features postgres)
cargo clippy "${enqueue_only[@]}" -- -D warnings
dependencies=$(cargo tree "${enqueue_only[@]}" --edges normal,build)
if [[ $dependencies == *rdkafka* ]]; then
  echo "unstale-producer depends on librdkafka with only the postgres feature" >&2
  exit 1
fi
