import json
import subprocess
import sys

SCRIPT = """
from antiphon.system.logs import configure_logging
configure_logging("worker", form="json")
import huggingface_hub.utils, transformers.utils.logging
huggingface_hub.utils.logging.get_logger("huggingface_hub.a").warning("from the hub")
transformers.utils.logging.get_logger("transformers.a").warning("from transformers")
list(transformers.utils.logging.tqdm(range(3)))
"""


def test_the_libraries_warnings_are_each_one_line_of_json():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    messages = [json.loads(line)["message"] for line in done.stderr.splitlines()]
    assert messages == ["from the hub", "from transformers"]
