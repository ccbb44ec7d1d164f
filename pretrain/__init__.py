"""Masked-language-model pretraining. The interface is the command line: `python -m pretrain`."""
