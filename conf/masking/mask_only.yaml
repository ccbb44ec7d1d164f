# Wettig et al.: RoBERTa's selection at 40%, with every target shown as [MASK].
rate: 0.4
rounding: stochastic
mask_share: 1
random_share: 0
