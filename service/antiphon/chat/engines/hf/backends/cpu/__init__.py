"""The CPU back end: weights stay as narrow as the checkpoint has them, and sums are float32."""
