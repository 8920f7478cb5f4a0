#!/usr/bin/env bash
# Does a pretrained model learn to reason here? It trains No-CoT, CoT and Coconut on HOPS in text, and compares them.
#
#     bash tools/learn_check.sh MODEL OUT [FLAGS]    # the flags go to all three runs
#
# The runs take the presets' path: LoRA and the model's own tokenizer. They go side by side, and suit GPT-2.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
model=${1:?give a model, such as openai-community/gpt2}
out=${2:?give a folder for the runs}
task=(--data hops --k 4 --nodes 8 --valid-limit 64 --eval-limit 200)
budget=(--steps 450 --batch-size 16 --lr 1e-3 --lora-rank 32 --lora-alpha 32 --dropout 0 --evals 9)
curriculum=(--warm-up 0.35 --warm-up-goal 90 --curriculum fine --stages 6 --final-share 0.2 --stage-rate 0.2)
thoughts=(--thought-scale 0.2 --thought-clip 0.2)
flags=(--model "$model" "${task[@]}" "${budget[@]}" "${@:3}")
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}

python "$project/train_cot.py" --no-cot "${flags[@]}" --out "$out/no-cot" >&2 &
python "$project/train_cot.py" "${flags[@]}" --out "$out/cot" >&2 &
python "$project/train_coconut.py" "${curriculum[@]}" "${thoughts[@]}" "${flags[@]}" --out "$out/coconut" >&2 &
wait
python "$project/tools/compare.py" "$out/no-cot" "$out/cot" "$out/coconut"
