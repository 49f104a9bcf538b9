"""Inference on images and videos, and ONNX export."""
