"""The gateway's own memory, disk, connections and processor time, shared out between keys."""
