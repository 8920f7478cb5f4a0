#!/usr/bin/env bash
# Does a pretrained model learn to reason here? It trains No-CoT, CoT and Coconut on HOPS in text, and compares them.
#
#     bash tools/learn_check.sh MODEL OUT [FLAGS]    # the flags go to all three runs
#
# The runs take the presets' path: LoRA, the model's own tokenizer and the published curriculum. They go side by side.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
model=${1:?give a model, such as openai-community/gpt2}
out=${2:?give a folder for the runs}
task=(--data hops --k 4 --nodes 8 --valid-limit 64 --eval-limit 200)
budget=(--steps 700 --batch-size 16 --lr 1e-3 --lora-rank 32 --lora-alpha 32 --dropout 0 --evals 6)
flags=(--model "$model" "${task[@]}" "${budget[@]}" "${@:3}")
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}

python "$project/train_cot.py" --no-cot "${flags[@]}" --out "$out/no-cot" >&2 &
python "$project/train_cot.py" "${flags[@]}" --out "$out/cot" >&2 &
python "$project/train_coconut.py" --thoughts-per-step 1 --final-share 0.2 "${flags[@]}" --out "$out/coconut" >&2 &
wait
python "$project/tools/compare.py" "$out/no-cot" "$out/cot" "$out/coconut"
