"""Transducer models: RNN-T and TDT."""
