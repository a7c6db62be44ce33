"""The gateway's own memory, disk, connections and processor time, shared out between keys.

A route reads its body with `read_json` or `limited`, which charge it to the request's account. What
else it keeps goes to `current_account().memory`, and work that grows with its size through `run`.
"""
