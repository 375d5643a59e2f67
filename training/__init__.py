"""From labelled cases to a scored ONNX network. The only code that imports torch."""
