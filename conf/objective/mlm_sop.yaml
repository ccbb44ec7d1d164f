name: mlm_sop
