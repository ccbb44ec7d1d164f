# SpanBERT: spans of k words at odds 0.8^(k-1), up to 10, each corrupted as one.
unit: word
selection: cover
rate: 0.15
rounding: up
span_weights: [1, 0.8, 0.64, 0.512, 0.4096, 0.32768, 0.262144, 0.2097152, 0.16777216, 0.134217728]
corruption_per: span
random_from: frequency
