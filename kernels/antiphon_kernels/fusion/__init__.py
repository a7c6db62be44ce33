"""What a search adds to a speech model's scores: keywords and an LM. Knows no model family.

`prepare_fusion` gives the models that a batch shares, and each row has its `FusionOptions`. A
search asks what a token adds and what ending adds: in Python through `cpu.scorer.CpuScorer`, and
inside a kernel through `cpu.scoring` or `gpu.scoring`. A model with no blank gives its vocabulary
`blank=len(tokens)`, and never offers that id.
"""
