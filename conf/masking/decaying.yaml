# Ankner et al.: the rate falls in a line from 30% at the first step to 15% at the last.
rate: 0.3
final_rate: 0.15
rounding: stochastic
