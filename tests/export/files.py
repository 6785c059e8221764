"""Reads and writes exported models by docs/export-format.md, without our reader."""

import json
import struct

from zentf._exported.file import checksum


def take_apart(path):
    """Return the header, and the bytes of each tensor."""
    whole = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    header = json.loads(whole[8:start])
    places = {name: each["data_offsets"] for name, each in header.items() if name[0] != "_"}
    return header, {name: whole[start + a : start + b] for name, (a, b) in places.items()}


def seal(path, contents):
    """Write a file that ends in the right checksum."""
    path.write_bytes(contents)
    path.write_bytes(contents + checksum(path, len(contents)))


def put_together(path, header, tensors):
    """The reverse of take_apart. A graph may have another length than it had."""
    header, end = json.loads(json.dumps(header)), 0
    for name, data in tensors.items():
        header[name]["data_offsets"] = [end, end := end + len(data)]
        if name.startswith("graph/"):
            header[name]["shape"] = [len(data)]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    seal(path, struct.pack("<Q", len(text)) + text + b"".join(tensors.values())[:-8])
