#!/usr/bin/env bash
# The tests and the benchmarks on an NVIDIA GPU. The "Hours" column is what each paper preset would take there.
#
#     bash tools/gpu_check.sh [GPT-2] [LLAMA] [GPT-NEO]     # Hub names or folders
#
# It needs no network. The tests and the loss benchmark use random weights, and a training benchmark is skipped, with
# the reason, if its model or data can be neither found nor downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

gpt2=${1:-openai-community/gpt2}
llama=${2:-meta-llama/Llama-3.2-1B-Instruct}
gpt_neo=${3:-EleutherAI/gpt-neo-1.3B}

can_load() {  # MODEL DATA
    python - "$1" "$2" <<'PYTHON'
import sys

from nanocot import DataSettings, command
from nanocot.models import pretrained
from nanocot.runs.data import load_task

with command():
    pretrained.load(sys.argv[1])
    load_task(DataSettings(data=sys.argv[2], preset="paper"))
PYTHON
}

time_training() {  # MODEL DATA [FLAGS]
    local model=$1
    local data=$2
    shift 2
    echo "$model, $data $*"
    if can_load "$model" "$data" > /dev/null; then
        python tools/benchmark.py train --preset paper --model "$model" --data "$data" --timed-steps 10 "$@"
    else
        echo "Skipped."
    fi
}

python -c "import torch; print(torch.cuda.get_device_name())"
python -m pytest -m "not hub"
python tools/benchmark.py loss
for model in "$gpt2" "$llama"; do
    time_training "$model" matmul --k 3
    time_training "$model" matmul --k 4
    time_training "$model" gsm8k
done
time_training "$gpt_neo" samsum --paradigms no-cot cot icot
