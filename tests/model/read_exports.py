"""Print each model's ids and logits as JSON. It runs under any version of transformers."""

import json
import sys
from pathlib import Path

import transformers

TEXTS = ["The Baker kneads [MASK] near the café's harpooneer , 物流 #1.", "The sailor mends nets."]


def read(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    classifies = config.architectures[0].endswith("Classification")
    loader = "AutoModelForSequenceClassification" if classifies else "AutoModelForMaskedLM"
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*TEXTS, return_tensors="pt")
    logits = getattr(transformers, loader).from_pretrained(folder)(**inputs).logits
    found = {name: each.tolist() for name, each in inputs.items()}
    if Path(folder, "vocab.txt").exists():
        berts = transformers.BertTokenizer.from_pretrained(folder)
        found["by BertTokenizer"] = [berts(*TEXTS)["input_ids"]]
    return found | {"logits": logits[..., :50].flatten().tolist()}


if __name__ == "__main__":
    print(json.dumps([transformers.__version__, *map(read, sys.argv[1:])]))
