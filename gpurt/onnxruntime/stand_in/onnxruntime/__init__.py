"""What `import onnxruntime` finds while the folder above is on the path. It puts gpurt in its own place."""

from gpurt.onnxruntime import install

install()
