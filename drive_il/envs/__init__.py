"""The Gymnasium envs, and the simulators that highway-env or a user's env steps."""
