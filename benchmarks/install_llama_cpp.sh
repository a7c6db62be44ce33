#!/usr/bin/env bash
# Compiles llama.cpp for this processor, into .venv-peers/llama.cpp. It needs cmake and g++.
# Ready-made builds leave out instructions that the processor has, and would be unfairly slow.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/.venv-peers/llama.cpp
pip() { .venv/bin/pip --disable-pip-version-check --quiet "$@"; }

rm -rf "$build"
mkdir -p "$build/source"
pip download --no-deps --no-binary llama-cpp-python --dest "$build" llama-cpp-python==0.3.38
tar -xzf "$build"/llama_cpp_python-*.tar.gz -C "$build/source" --strip-components 1
CMAKE_ARGS=-DLLAVA_BUILD=OFF pip install --no-deps --target "$build" "$build/source" diskcache
touch "$build/complete"
