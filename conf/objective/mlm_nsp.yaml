name: mlm_nsp
