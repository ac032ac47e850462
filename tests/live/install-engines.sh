#!/usr/bin/env bash
# usage: install-engines.sh DIR
# Puts llama.cpp and Ollama from conda-forge in DIR, with SmolLM2-135M for both, and Debian's Prometheus and nginx.
# About 3 GB.
set -euo pipefail
mkdir -p "${1:?usage: install-engines.sh DIR}" && cd "$1"
[ -f installed ] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "The live tests get their engines with micromamba. Install it, then run this again." >&2
  exit 1
fi
# Two prefixes: in one, Ollama's CPU backend loads llama.cpp's libggml-base and crashes.
micromamba create --yes --quiet --prefix "$PWD/llama" --channel conda-forge 'llama.cpp=9222=cpu*'
micromamba create --yes --quiet --prefix "$PWD/ollama" --channel conda-forge 'ollama=0.24.0=cpu*'

# Unpacked, not installed: that needs no root and starts no service. Without apt, those on the PATH are used.
if command -v apt-get >/dev/null; then
  mkdir -p apt/lists/partial apt/cache
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt/cache" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  (cd apt && "${apt[@]}" download prometheus nginx)
  for package in apt/*.deb; do dpkg-deb --extract "$package" debian; done
  rm -r apt
fi

python3 -m venv hub
hub/bin/pip install --quiet huggingface_hub
hub/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct --quiet --local-dir smol \
  config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json

# Ollama doubles as the converter from safetensors to GGUF.
port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
export HOME=$PWD OLLAMA_HOST=127.0.0.1:$port OLLAMA_NO_CLOUD=1 OLLAMA_MODELS=$PWD/models
ollama/bin/ollama serve >ollama.log 2>&1 &
server=$!
trap 'kill $server' EXIT
for _ in $(seq 100); do ollama/bin/ollama list >/dev/null 2>&1 && break; sleep 0.2; done
printf 'FROM ./smol\nPARAMETER num_thread 1\n' >Modelfile
ollama/bin/ollama create smol -f Modelfile 2>>ollama.log
cp "$(ollama/bin/ollama show smol --modelfile | sed -n 's/^FROM //p')" model.gguf
llama/bin/llama-quantize model.gguf model-q8.gguf Q8_0 >quantize.log 2>&1
touch installed
