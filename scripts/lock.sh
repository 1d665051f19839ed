#!/usr/bin/env bash
# Rewrites the lock files from pyproject.toml. Needs uv; add --upgrade to move the versions on.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

compile() {
  uv pip compile --quiet --python-version 3.11 --no-annotate --custom-compile-command scripts/lock.sh pyproject.toml "$@"
}

compile --universal --group dev --output-file requirements.lock "$@"
# For a cluster that has its own Spark.
compile --universal --constraint requirements.lock --no-emit-package pyspark --no-emit-package py4j \
  --output-file requirements-cluster.lock
# The lowest version of each range, with Spark 3.5, which CI also runs.
compile --resolution lowest-direct --upgrade --output-file requirements-lowest.lock
