#!/usr/bin/env bash
# The tests and the benchmarks on an NVIDIA GPU. The "Hours" column is what each paper preset would take there.
#
#     bash tools/gpu_check.sh [GPT-2] [LLAMA] [GPT-NEO]     # Hub names or folders
set -euo pipefail
cd "$(dirname "$0")/.."
python -c "import torch; print(torch.cuda.get_device_name())"
python -m pytest
for model in "${1:-gpt2}" "${2:-meta-llama/Llama-3.2-1B-Instruct}"; do
    for data in "matmul --k 3" "matmul --k 4" gsm8k; do
        echo "$model, $data"
        python tools/benchmark.py train --preset paper --model "$model" --data $data --timed-steps 10
    done
done
python tools/benchmark.py train --preset paper --model "${3:-EleutherAI/gpt-neo-1.3B}" --data samsum \
    --paradigms no-cot cot icot --timed-steps 10
python tools/benchmark.py loss
