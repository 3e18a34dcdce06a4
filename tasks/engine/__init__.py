"""Settings, `Stage`, the runner, shards and child processes."""
