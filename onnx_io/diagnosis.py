"""Says what a file is when it is not an ONNX model."""

from __future__ import annotations

#: How much of a file is needed to tell.
HEAD_BYTES = 4096

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer, not the file that it stands for; run `git lfs pull`"

_PYTORCH = "a PyTorch checkpoint; load it in PyTorch and export it with torch.onnx.export"
_TENSORFLOW_ADVICE = "convert it with tf2onnx"


def identify(head: bytes) -> str | None:
    """What a file that starts with `head` is, and what to do, if it is a known other thing."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "empty"
    if head.startswith(LFS_POINTER):
        return LFS_ADVICE
    if head.startswith(b"PK\x03\x04"):
        is_pytorch = b"data.pkl" in head or b"/data/" in head or b"/byteorder" in head
        return _PYTORCH if is_pytorch else "a ZIP archive; unpack it first"
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return "a Python pickle, such as an old PyTorch checkpoint; export the model to ONNX first"
    if head[8:10] == b'{"':
        return "a safetensors file, which has weights but no graph; export the model to ONNX first"
    if head.startswith(b"GGUF"):
        return "a GGUF file; export the original model to ONNX instead"
    if head.startswith(b"\x89HDF"):
        return f"an HDF5 file, such as a Keras model; {_TENSORFLOW_ADVICE}"
    if head[4:8] == b"TFL3":
        return f"a TensorFlow Lite model; {_TENSORFLOW_ADVICE}"
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's .ort format; use the .onnx file that it was made from"
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return "a gzip or tar archive; unpack it first"
    if head.startswith(b"\x93NUMPY"):
        return "a NumPy array"
    if text.startswith((b"<!doctype html", b"<html")):
        return "a web page; download the raw file instead"
    if text.startswith((b"{", b"ir_version", b"<")) and head.isascii():
        return "text; save the model in ONNX's binary format"
    return None
