"""What every route shares: keys, limits on bodies, errors, streams and sockets."""
