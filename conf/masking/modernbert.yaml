# ModernBERT: a Bernoulli draw at 30% for each token.
selection: walk
rate: 0.3
