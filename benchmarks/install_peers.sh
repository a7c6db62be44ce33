#!/usr/bin/env bash
# Builds .venv-peers: NeMo, KenLM (with lmplz and query), pyctcdecode, flashlight and senko.
# KenLM's programs need cmake, a C++ compiler and Boost. On Debian or Ubuntu:
#   apt-get install cmake g++ zlib1g-dev libboost-{program-options,system,thread,test}-dev
set -euo pipefail
cd "$(dirname "$0")/.."

peers=$PWD/.venv-peers
max_order=10
[ -x "$peers/bin/pip" ] || "${PYTHON:-python3}" -m venv "$peers"
pip() { "$peers/bin/pip" --disable-pip-version-check --quiet "$@"; }

if [ ! -x "$peers/bin/lmplz" ]; then
    build=$(mktemp -d)
    trap 'rm -rf "$build"' EXIT
    pip download --no-deps --no-binary kenlm --dest "$build" kenlm==0.3.0
    tar -xzf "$build"/kenlm-*.tar.gz -C "$build" --strip-components 1
    cmake -S "$build" -B "$build/programs" --log-level=WARNING \
        -DCMAKE_BUILD_TYPE=Release -DKENLM_MAX_ORDER=$max_order
    cmake --build "$build/programs" --target lmplz query build_binary
    cp "$build"/programs/bin/{query,build_binary,lmplz} "$peers/bin/"
fi

MAX_ORDER=$max_order pip install kenlm==0.3.0
# pyctcdecode pins numpy below 2, and works without the pin.
pip install --no-deps pyctcdecode==0.5.0 pygtrie flashlight-text==0.0.7
pip install torch==2.13.0 'nemo-toolkit[asr]==3.0.0'
# Not in .venv: it installs a package named `tests`, which would hide ours.
pip install nemo-text-processing==1.2.0
pip install senko==0.2.2 pyannote-metrics kaldi-native-fbank
touch "$peers/complete"
