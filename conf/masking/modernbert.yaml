# ModernBERT: a coin of 30% for each token.
selection: walk
rate: 0.3
