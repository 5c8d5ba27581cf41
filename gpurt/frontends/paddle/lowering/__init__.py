"""The means of turning a Paddle program into ONNX nodes. `ops` has each op's lowering."""
