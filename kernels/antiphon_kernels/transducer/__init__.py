"""Greedy and beam searches for RNN-T and TDT models, fused with keywords and an LM."""
