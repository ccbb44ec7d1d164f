#!/usr/bin/env bash
# The study in docs/results.md, on any text. Run it again to go on after an interruption.
#
# The question: is n-gram masking better than token, whole-word and span masking, all at 15%?
# It is judged by Task mean on seeds 0 to 2, under one learning rate.
set -euo pipefail

usage() {
    echo "usage: $0 maskings|itself|controls|longer|classic|experiments CORPUS [TASK_FOLDER ...] [setting=value ...]" >&2
    exit 1
}

(($# >= 2)) || usage
brief=(finetune.few_labels=null finetune.probe=false)
case $1 in
maskings)
    compared=masking=ngram_15,masking=dynamic,masking=whole_word,masking=span
    fixed=(train.learning_rate=2e-3)
    ;;
itself) # a check of the verdicts, which shares its first entry's runs with the above
    compared="masking=ngram_15,masking=ngram_15 seed=100"
    fixed=(train.learning_rate=2e-3 "${brief[@]}")
    ;;
controls) # beside compare's own control, one that has the local initialisation and no training
    untrained="model.initialisation=local objective.auxiliary.bag_of_words=0 train.learning_rate=0"
    compared="masking=ngram_15,$untrained train.steps=1 run.name=local"
    fixed=(train.learning_rate=2e-3 "${brief[@]}")
    ;;
longer) # does pretraining help, given more of it? On seeds that the others have not used
    compared=masking=ngram_15
    fixed=(train.learning_rate=2e-3 train.steps=3600 "seeds=[3,4,5]" "${brief[@]}")
    ;;
classic) # without the bag-of-words loss, which could hide what a masking does
    compared=masking=ngram_15,masking=dynamic,masking=${LEADER:?Name the better of whole_word and span, as in LEADER=span}
    fixed=(recipe=classic finetune.repeats=1 "${brief[@]}")
    ;;
experiments) # not part of the study
    compared=roberta,ngram,bert,wwm,ernie,albert,spanbert,macbert,pmi,modernbert,xlnet,mass,unilm
    fixed=()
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
exec "$root/.venv/bin/python" -m pretrain compare "experiments=[$compared]" "seeds=[0,1,2]" \
    "data.train=$corpus" ${tasks:+"tasks=[$tasks]" finetune.rule=short task.max_windows=1} \
    train.eval_rows=256 train.eval_every=200 \
    ${fixed[@]+"${fixed[@]}"} ${settings[@]+"${settings[@]}"}
