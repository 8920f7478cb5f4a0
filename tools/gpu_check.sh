#!/usr/bin/env bash
# The tests and the benchmarks on an NVIDIA GPU, in ten minutes at most. It needs peft and pytest-xdist.
#
#     bash tools/gpu_check.sh [GPT-2] [LLAMA] [GPT-NEO]     # Hub names or folders, and the papers' data
#     bash tools/gpu_check.sh --offline ROWS [DIALOGUES]    # no network: random weights of those shapes, and your files
#
# ROWS and DIALOGUES are whatever --data takes, and stand for GSM8K-Aug and SAMSum. Each check adds its table to REPORT
# as it goes. One that fails or runs out of time is marked so, and the next one begins. These variables change it:
#
#     REPORT=gpu-check.md    LIMIT=600 (seconds)    REHEARSE=1 (small shapes and few rows, as for a CPU)
set -uo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
report=${REPORT:-gpu-check.md}
limit=${LIMIT:-600}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONUNBUFFERED=1
failures=0

say() {
    echo -e "$*" | tee -a "$report"
}

check() {  # TITLE COMMAND...
    local title=$1
    shift
    local began=$SECONDS
    local left=$((limit - SECONDS))
    ((left > limit / 3)) && left=$((limit / 3))  # so that one that hangs leaves time for the others
    say "\n## $title\n"
    if ((left > 0)) && timeout --foreground "$left" "$@" 2> "$scratch/errors" | tee -a "$report"; then
        say "\nDone in $((SECONDS - began)) s."
        return
    fi
    failures=$((failures + 1))
    if ((SECONDS - began >= left)); then
        say "\n**Not finished:** it ran out of time. A higher LIMIT than $limit s gives it more."
    else
        say "\n**Failed:**\n"
        tail -n 15 "$scratch/errors" | sed 's/^/    /' | tee -a "$report"
    fi
}

benchmark() {  # TITLE WHAT MODEL DATA [FLAGS]
    check "$1" python "$project/tools/benchmark.py" "$2" --preset paper --model "$3" --data "$4" "${@:5}" "${smaller[@]}"
}

write_stand_ins() {
    for shape in "$@"; do
        python "$project/tools/stand_in.py" "$shape" --data "$rows" --out "$scratch/$shape" > /dev/null &
    done
    wait
}

shapes=(gpt2 llama-3.2-1b gpt-neo-1.3b)
smaller=()
loss_flags=()
if [[ ${REHEARSE:-} ]]; then
    shapes=(small small small)
    smaller=(--paradigms cot --batch-size 4 --timed-steps 1 --rows 4 --no-compile)
    loss_flags=(--rows 2)
fi

if [[ ${1:-} == --offline ]]; then
    rows=${2:?give --offline a file or folder of rows}
    dialogues=${3:-}
    export HF_HUB_OFFLINE=1
    write_stand_ins $(printf '%s\n' "${shapes[@]}" | uniq)
    gpt2=$scratch/${shapes[0]}
    llama=$scratch/${shapes[1]}
    gpt_neo=$scratch/${shapes[2]}
else
    rows=gsm8k
    dialogues=samsum
    gpt2=${1:-openai-community/gpt2}
    llama=${2:-meta-llama/Llama-3.2-1B-Instruct}
    gpt_neo=${3:-EleutherAI/gpt-neo-1.3B}
fi

say "# GPU check, $(date +%F)"
check "The device" python -c "import torch; print(torch.__version__, torch.cuda.get_device_name())"
check "The GPU against the CPU" python -m pytest -q -n 4 --tb=short --disable-warnings "$project/tests/test_gpu.py"

if [[ ${1:-} != --offline ]]; then  # random weights have nothing to start from
    check "GPT-2 learns HOPS" bash "$project/tools/learn_check.sh" "$gpt2" "$scratch/hops"
fi

check "The fused loss" python "$project/tools/benchmark.py" loss "${loss_flags[@]}"
benchmark "GPT-2, GSM8K: a step" train "$gpt2" "$rows"

for name in GPT-2 Llama; do
    [[ $name == Llama ]] && model=$llama || model=$gpt2
    benchmark "$name, GSM8K: the preset" cost "$model" "$rows" --rows 385620 --timed-steps 5
    benchmark "$name, MATMUL k=4: the preset" cost "$model" matmul --k 4 --timed-steps 5
done
if [[ $dialogues ]]; then
    benchmark "GPT-Neo, SAMSum: the preset" cost "$gpt_neo" "$dialogues" --rows 11785 --paradigms no-cot cot icot
fi
benchmark "GPT-2, GSM8K: scoring" score "$gpt2" "$rows" --rows 640
benchmark "Llama, GSM8K: a step" train "$llama" "$rows" --paradigms cot coconut codi

say "\n$failures checks failed or were not finished. This report is in $report."
((failures == 0))
