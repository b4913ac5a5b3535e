"""The parts for Hugging Face's libraries: safetensors, the hub and transformers."""
