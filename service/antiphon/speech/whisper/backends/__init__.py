"""The ways of running Whisper's network: torch on any device, and 8-bit kernels on a CPU."""
