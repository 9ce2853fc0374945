"""The methods of "Data-Driven Exhaust Gas Temperature Baseline Predictions for Aeroengine Based on Machine
Learning Algorithms", called "the paper" here: GRNN, RBF network, SVR and random forest."""
