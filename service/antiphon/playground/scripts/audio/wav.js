/**
 * A 16-bit mono WAV file.
 * @param {(Int16Array | Blob)[]} pieces
 * @param {number} rate
 */
export function wav(pieces, rate) {
  const samples = new Blob(pieces);
  const [pcm, channels, frameBytes, bits] = [1, 1, 2, 16];
  const parts = [
    "RIFF",
    Uint32Array.of(36 + samples.size),
    "WAVEfmt ",
    Uint32Array.of(16),
    Uint16Array.of(pcm, channels),
    Uint32Array.of(rate, rate * frameBytes),
    Uint16Array.of(frameBytes, bits),
    "data",
    Uint32Array.of(samples.size),
    samples,
  ];
  return new File(parts, "recording.wav", { type: "audio/wav" });
}
