#!/usr/bin/env bash
# The study in docs/results.md, on any text. Run it again to go on after an interruption.
set -euo pipefail

usage() {
    echo "usage: $0 experiments|maskings CORPUS [TASK_FOLDER ...] [setting=value ...]" >&2
    exit 1
}

(($# >= 2)) || usage
case $1 in
experiments)
    compared=roberta,ngram,bert,wwm,ernie,albert,spanbert,macbert,pmi,modernbert,xlnet,mass,unilm
    steps=800
    ;;
maskings)
    # Some are the names of experiments too, which would bring their objectives.
    compared=$(printf 'masking=%s,' dynamic static ngram ngram_15 mask_only whole_word phrase \
        entity albert span similar_word pmi)
    steps=500
    ;;
*) usage ;;
esac
corpus=$2
shift 2

tasks="" settings=()
for argument; do
    if [[ $argument == *=* && ! -d $argument ]]; then
        settings+=("$argument")
    else
        tasks+=${tasks:+,}$argument
    fi
done

root=$(dirname "$0")/..
"$root/scripts/setup.sh"
exec "$root/.venv/bin/python" -m pretrain compare "experiments=[${compared%,}]" "seeds=[0,1,2]" \
    "data.train=$corpus" ${tasks:+"tasks=[$tasks]"} "train.steps=$steps" train.eval_every=100 \
    train.eval_rows=256 recipe=classic finetune.epochs=4 ${settings[@]+"${settings[@]}"}
