"""The batched simulator: tracks, the fleet, its renderer and experts, and the rollout loop."""
