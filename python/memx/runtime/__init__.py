"""Managed memory by hand: the calls of memx_runtime.h as Runtime, Context and Allocation."""

# ruff: noqa: F403
from memx.runtime._allocation import *
from memx.runtime._capacity import *
from memx.runtime._constants import *
from memx.runtime._context import *
from memx.runtime._requests import *
from memx.runtime._runtime import *
from memx.runtime._structs import *
