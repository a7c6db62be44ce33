"""Who spoke when: a kind of model of its own, and a stage after recognition."""
