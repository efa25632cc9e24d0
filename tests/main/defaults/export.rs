//! What a symbolic call assumes, and what ONNX makes of it.
