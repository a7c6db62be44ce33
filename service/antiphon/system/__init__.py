"""What every process needs of its machine: cores, memory, logs, tasks and the model hub."""
