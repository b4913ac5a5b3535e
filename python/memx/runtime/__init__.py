"""Managed memory by hand: the calls of memx_runtime.h as Runtime, Context and Allocation."""

# ruff: noqa: F403
from memx._native.constants import *
from memx._native.requests import *
from memx._native.structs import *
from memx.runtime._allocation import *
from memx.runtime._capacity import *
from memx.runtime._context import *
from memx.runtime._runtime import *
