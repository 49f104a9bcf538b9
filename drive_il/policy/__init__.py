"""The steering network: preprocessing, backbones, heads and the policy file."""
