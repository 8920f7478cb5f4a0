#!/usr/bin/env bash
# Gradescope runs this once, as root, when it builds the autograder's image from Ubuntu.
set -euo pipefail
cd /autograder/source

apt-get update
apt-get install --yes python3-venv

# Ubuntu 22.04's own Python is too old, so uv fetches 3.11. It goes under /opt, where every user can run it.
python3 -m venv /opt/uv
/opt/uv/bin/pip install --no-cache-dir uv
UV_PYTHON_INSTALL_DIR=/opt/python /opt/uv/bin/uv venv --managed-python --python 3.11 --seed /opt/grader

# First the CPU's build of PyTorch. The default one brings gigabytes of CUDA libraries.
/opt/grader/bin/pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
/opt/grader/bin/pip install --no-cache-dir -r requirements.txt
