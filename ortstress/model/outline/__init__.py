"""Reads what a model is made of, without its weights. It needs only the standard library, as a server may lack onnx."""
