// A microphone that is silent until the test calls `say`, in any browser.

if (navigator.mediaDevices) {
  let context, output;
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);

  window.say = async (base64) => {
    const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
    const buffer = await context.decodeAudioData(bytes.buffer);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(output);
    source.start(context.currentTime + 0.5);
  };

  navigator.mediaDevices.getUserMedia = async (wanted) => {
    for (const track of (await open(wanted)).getTracks()) track.stop(); // for its permission
    context = new AudioContext();
    output = context.createMediaStreamDestination();
    const silence = new ConstantSourceNode(context, { offset: 0 });
    silence.connect(output);
    silence.start();
    if (window.firstWords) await say(firstWords);
    return output.stream;
  };
}
