"""pyctcdecode's defaults, under the names by which transformers imports them."""

DEFAULT_ALPHA = 0.5
DEFAULT_BETA = 1.5
DEFAULT_UNK_LOGP_OFFSET = -10.0  # a logarithm to base 10, unlike the others
DEFAULT_SCORE_LM_BOUNDARY = True

DEFAULT_BEAM_WIDTH = 100
DEFAULT_PRUNE_LOGP = -10.0
DEFAULT_MIN_TOKEN_LOGP = -5.0
DEFAULT_PRUNE_BEAMS = False
DEFAULT_HOTWORD_WEIGHT = 10.0
