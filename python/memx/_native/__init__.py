"""The one binding to libmemx_runtime, with its constants and structs."""
