name: mlm
