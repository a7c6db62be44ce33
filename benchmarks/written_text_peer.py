"""NeMo's inverse normaliser, in the peers' environment: a JSON list of texts in, and one out."""

import json
import sys

from nemo_text_processing.inverse_text_normalization import InverseNormalizer

if __name__ == "__main__":
    nemo = InverseNormalizer(input_case="cased", lang="en")
    print(
        json.dumps([nemo.inverse_normalize(text, verbose=False) for text in json.load(sys.stdin)])
    )
