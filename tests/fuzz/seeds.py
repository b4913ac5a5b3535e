"""Writes a few valid inputs for each fuzz target to start from. Usage: seeds.py FOLDER"""

import json
import random
import struct
import sys
from pathlib import Path

GOLDEN = (Path(__file__).parents[1] / "capsule/golden/v1.memx").read_bytes()


def counted(text):
    return struct.pack("<Q", len(text)) + text


def safetensors():
    header = {
        "__metadata__": {"format": "pt\n"},
        "layers.0.q_proj": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
        "é": {"dtype": "F4", "shape": [2], "data_offsets": [12, 13], "x": [1.5, None]},
        "e": {"dtype": "NEW", "shape": [0], "data_offsets": [13, 13]},
    }
    return [counted(json.dumps(header).encode() + pad) + bytes(64) for pad in (b"", b" \0")]


def gguf():
    def pair(key, kind, value):
        return counted(key) + struct.pack("<I", kind) + value

    def tensor(name, shape, kind, offset):
        return counted(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)

    words = struct.pack("<IQ", 8, 2) + counted(b"a") + counted("é".encode())
    pairs = [
        pair(b"general.alignment", 4, struct.pack("<I", 16)),
        pair(b"split.no", 2, struct.pack("<H", 0)),
        pair(b"split.count", 2, struct.pack("<H", 2)),
        pair(b"split.tensors.count", 5, struct.pack("<i", 3)),
        pair(b"words", 9, words),
        pair(b"nested", 9, struct.pack("<IQ", 9, 1) + words),
        pair(b"floats", 9, struct.pack("<IQ2f", 6, 2, 1, 0.1)),
    ]
    tensors = tensor(b"a", [2, 4], 0, 0) + tensor(b"b", [32], 8, 32) + tensor(b"c", [5], 99, 96)
    return [
        b"GGUF" + struct.pack("<IQQ", 3, 3, len(some)) + b"".join(some) + tensors + bytes(160)
        for some in (pairs, [])
    ]


def shard_index():
    text = json.dumps({"metadata": {"n": [1]}, "weight_map": {"a": "x/1", "b": ".\\2", "c": "2"}})
    return [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")]


def catalog():
    (data_size,) = struct.unpack_from("<Q", GOLDEN, 40)
    (size,) = struct.unpack_from("<Q", GOLDEN, 56)
    return [GOLDEN[120 + data_size :][:size], b"\1\1a\2U8\0\4\1\4\1\1k\7\1\3d/f\1\0\4"]


def codecs():
    draw = random.Random(1)
    values = [draw.gauss(0, 0.02) for _ in range(1024)]
    fp32 = struct.pack("<1024f", *values)
    bf16 = b"".join(fp32[at + 2 : at + 4] for at in range(0, len(fp32), 4))
    fp16 = struct.pack("<1024e", *values)
    # By Element.
    pages = [
        (0, b"the same words again " * 50),
        (0, bytes(draw.randrange(256) * (draw.random() < 0.02) for _ in range(2048))),
        (1, bf16[1::2]),
        (2, fp16[1::2]),
        (3, fp16),
        (3, struct.pack("<1024e", *(at / 999 for at in range(1024)))),
        (4, bf16),
        (4, bf16 * 8),
        (5, fp32),
        (6, struct.pack("<512i", *range(512))),
    ]
    # Two blocks and the table, two exceptions, and the number of values.
    packed_page = bf16[:208] + struct.pack("<HBHBH", 5, 0x7F, 100, 1, 128)
    encoded = [bytes([codec, 1, 0, 0]) for codec in range(14)] + [bytes([13]) + packed_page]
    return encoded + [
        bytes([255, element, role, effort, packed, 3, 0, 1, 0]) + page
        for element, page in pages
        for role, effort, packed in [(0, 0, 0), (1, 0, 0), (1, 9, 0), (2, 0, 0), (1, 0, 1)]
    ]


def host():
    files = [
        "MemTotal: 8000000 kB\nMemAvailable: 4000000 kB\n",
        "4:cpu,memory:/\n0::/a\n",
        "1 0 0:1 / /c\\147 rw shared:1 - cgroup2 none rw\n2 0 0:2 / /cg rw - cgroup none memory\n",
        "1073741824\n",
        "max\n",
        "5000\n",
        "inactive_file 10\nactive_file 30\nfile_mapped 5\nfile_dirty 1\n",
        "9223372036854771712\n",
        "70000\n",
        "hierarchical_memory_limit 900000000\ntotal_inactive_file 4\n",
    ]
    return ["\f".join(files).encode()]


SEEDS = {
    "capsule": [GOLDEN],
    "catalog": catalog(),
    "codecs": codecs(),
    "gguf": gguf(),
    "host": host(),
    "names": [b"a/m-001-of-012.gguf", "unet/h.7.é\u202e".encode(), b"\xff\xfe{\0", b"<html>"],
    "safetensors": safetensors(),
    "settings": [b"512MiB", b"\xef\xbb\xbf1.5 gb\r\n", b"12.5%", b"Auto", b"uffd-move", b"9" * 19],
    "shard_index": shard_index(),
}

if __name__ == "__main__":
    for target, seeds in SEEDS.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"{number:02}").write_bytes(seed)
