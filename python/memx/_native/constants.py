"""The constants of memx_runtime.h, and names to print for roles and codecs."""

MB = 1 << 20
PAGE_BYTES = 16384

MEMX_TENSOR_ROLE_UNKNOWN = 0
MEMX_TENSOR_ROLE_WEIGHT = 1
MEMX_TENSOR_ROLE_KV_CACHE = 2
MEMX_TENSOR_ROLE_ACTIVATION = 3
MEMX_TENSOR_ROLE_EMBEDDING = 4
MEMX_TENSOR_ROLE_TEMPORARY = 5

MEMX_TENSOR_DTYPE_UNKNOWN = 0
MEMX_TENSOR_DTYPE_FP16 = 1
MEMX_TENSOR_DTYPE_BF16 = 2
MEMX_TENSOR_DTYPE_FP32 = 3
MEMX_TENSOR_DTYPE_INT8 = 4
MEMX_TENSOR_DTYPE_UINT8 = 5
MEMX_TENSOR_DTYPE_INT32 = 6

MEMX_TENSOR_LAYOUT_UNKNOWN = 0
MEMX_TENSOR_LAYOUT_ROW_MAJOR = 1
MEMX_TENSOR_LAYOUT_COLUMN_MAJOR = 2
MEMX_TENSOR_LAYOUT_BLOCKED = 3
MEMX_TENSOR_LAYOUT_INTERLEAVED = 4

MEMX_TENSOR_FLAG_READ_MOSTLY = 1 << 0
MEMX_TENSOR_FLAG_SEQUENTIAL = 1 << 1
MEMX_TENSOR_FLAG_HOT = 1 << 2
MEMX_TENSOR_FLAG_NO_COMPRESS = 1 << 3
MEMX_TENSOR_FLAG_COLD = 1 << 4

MEMX_WS_FLAG_HOT = 1 << 0
MEMX_WS_FLAG_PREFETCH = 1 << 1
MEMX_WS_FLAG_RETIRE = 1 << 2
MEMX_WS_FLAG_RETIRE_SYNC = 1 << 3
MEMX_WS_FLAG_NO_ASYNC = 1 << 5
MEMX_WS_FLAG_MARK_ACCESS = 1 << 4
MEMX_WS_FLAG_EPHEMERAL = 1 << 6
MEMX_WS_FLAG_NONE = 0

MEMX_EPOCH_LOAD = 1
MEMX_EPOCH_COMPRESS = 2
MEMX_EPOCH_INFER = 3
MEMX_EPOCH_FINAL = 4

MEMX_MATERIALIZE_KEEP_COMPRESSED = 1 << 0
MEMX_MATERIALIZE_ALLOW_RESIDENT = 1 << 1
MEMX_MATERIALIZE_BF16_TO_FP16 = 1 << 2

MEMX_RUNTIME_CODEC_DEFAULT = 0
MEMX_RUNTIME_CODEC_TENSOR_FP16_SPLIT = 0x81
MEMX_RUNTIME_CODEC_TENSOR_BITPLANE16 = 0x82
MEMX_RUNTIME_CODEC_TENSOR_SPARSE_BYTE = 0x83
MEMX_RUNTIME_CODEC_TENSOR_FP16_DELTA_SPLIT = 0x84
MEMX_RUNTIME_CODEC_ZLIB = 0x85
MEMX_RUNTIME_CODEC_TENSOR_FP16_ZLIB_SPLIT = 0x86
MEMX_RUNTIME_CODEC_TENSOR_EXP_PACK = 0x87

ROLE_NAMES = dict(
    enumerate(["unknown", "weight", "kv_cache", "activation", "embedding", "temporary"])
)

CODEC_NAMES = {
    MEMX_RUNTIME_CODEC_DEFAULT: "default",
    **dict(
        enumerate(
            [
                "tensor_fp16_split",
                "tensor_bitplane16",
                "tensor_sparse_byte",
                "tensor_fp16_delta_split",
                "tensor_zlib",
                "tensor_fp16_zlib_split",
                "tensor_exp_pack",
            ],
            start=MEMX_RUNTIME_CODEC_TENSOR_FP16_SPLIT,
        )
    ),
}


def role_name(role: int) -> str:
    """Such as "kv_cache", or "role_9" for a number that has no name."""
    return ROLE_NAMES.get(role) or f"role_{role}"


def codec_name(codec: int) -> str:
    """Such as "tensor_exp_pack", or "codec_0x9f" for a number that has no name."""
    return CODEC_NAMES.get(codec) or f"codec_0x{codec:x}"
