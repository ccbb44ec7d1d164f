"""The classes that `pretrain` exports."""
